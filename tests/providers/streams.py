"""Events of each wire format, and one sample turn in each."""

ARGS = '{"id": "INV-2291"}'


class Messages:
    @staticmethod
    def start(index, type, **fields):
        block = {"type": type, **fields}
        return {"type": "content_block_start", "index": index, "content_block": block}

    @staticmethod
    def call(index, id="toolu_1", name="get_invoice", type="tool_use", **fields):
        return Messages.start(index, type, id=id, name=name, **fields)

    @staticmethod
    def delta(index, **one):
        [field] = one
        type = "input_json_delta" if field == "partial_json" else f"{field}_delta"
        return {"type": "content_block_delta", "index": index, "delta": {"type": type, **one}}

    @staticmethod
    def stop(index, **fields):
        return {"type": "content_block_stop", "index": index, **fields}

    @staticmethod
    def end(reason="end_turn"):
        usage = {"output_tokens": 5}
        delta = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        return [delta, {"type": "message_stop"}]


class Responses:
    @staticmethod
    def item(step, index, type, **fields):
        item = {"type": type, **fields}
        return {"type": f"response.output_item.{step}", "output_index": index, "item": item}

    @staticmethod
    def call(step, index, arguments="", id="call_31Ab", name="get_invoice", **fields):
        fields |= {"call_id": id, "name": name, "arguments": arguments}
        return Responses.item(step, index, "function_call", **fields)

    @staticmethod
    def said(index, text, **fields):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return Responses.item("done", index, "message", content=content, **fields)

    @staticmethod
    def delta(index, text, stream="output_text"):
        return {"type": f"response.{stream}.delta", "output_index": index, "delta": text}

    @staticmethod
    def args(index, text):
        return Responses.delta(index, text, "function_call_arguments")

    @staticmethod
    def end(status="completed", **fields):
        return {"type": f"response.{status}", "response": {"status": status, **fields}}


class Chat:
    @staticmethod
    def delta(**fields):
        return {"choices": [{"index": 0, "delta": fields, "finish_reason": None}]}

    @staticmethod
    def call(index, arguments="", id=None, name=None, **fields):
        call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
        return Chat.delta(tool_calls=[{k: v for k, v in call.items() if v is not None} | fields])

    @staticmethod
    def end(reason="stop", **fields):
        return {"choices": [{"index": 0, "delta": {}, "finish_reason": reason, **fields}]}


def sample(format, texts=("Let me ", "check."), id="call_1", name="get_invoice"):
    """Signed thinking, a text and a call."""
    m, r, c = Messages, Responses, Chat
    if format == "anthropic":
        usage = {"input_tokens": 7, "cache_read_input_tokens": 3}
        return [
            {"type": "message_start", "message": {"id": "msg_1", "content": [], "usage": usage}},
            m.start(0, "thinking", thinking=""),
            m.delta(0, thinking="Hmm."),
            m.delta(0, signature="SEA"),
            m.delta(0, signature="LED"),
            m.stop(0),
            m.start(1, "text", text=""),
            *(m.delta(1, text=text) for text in texts),
            m.stop(1),
            m.call(2, id, name, input={}),
            m.delta(2, partial_json=ARGS[:9]),
            m.delta(2, partial_json=ARGS[9:]),
            m.stop(2),
            *m.end("tool_use"),
        ]
    if format == "openai":
        summary = [{"type": "summary_text", "text": "Hmm."}]
        usage = {"input_tokens": 10, "output_tokens": 5}
        return [
            r.item("added", 0, "reasoning", id="rs_1"),
            r.delta(0, "Hmm.", "reasoning_summary_text"),
            r.item("done", 0, "reasoning", id="rs_1", summary=summary, encrypted_content="SEALED"),
            r.item("added", 1, "message", id="msg_1"),
            *(r.delta(1, text) for text in texts),
            r.said(1, "".join(texts), id="msg_1"),
            r.call("added", 2, "", id, name),
            r.args(2, ARGS[:9]),
            r.args(2, ARGS[9:]),
            r.call("done", 2, ARGS, id, name),
            r.end(usage=usage | {"input_tokens_details": {"cached_tokens": 3}}),
        ]
    detail = {"type": "reasoning.text", "index": 0}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return [
        c.delta(reasoning="Hmm.", reasoning_details=[detail | {"text": "Hmm."}]),
        c.delta(reasoning_details=[detail | {"signature": "SEALED"}]),
        *(c.delta(content=text) for text in texts),
        c.call(0, "", id, name),
        c.call(0, ARGS[:9]),
        c.call(0, ARGS[9:]),
        c.end("tool_calls"),
        {"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": 3}}},
        "[DONE]",
    ]
