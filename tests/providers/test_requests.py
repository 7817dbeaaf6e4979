import json
from itertools import product

import pytest

from tests.providers.driver import FORMATS, Talk, sse
from tests.providers.rules import check_request
from tests.providers.streams import Chat, Messages, Responses, sample
from tests.providers.test_anthropic_reader import SEARCH

formats = pytest.mark.parametrize("format", FORMATS)
pairs = pytest.mark.parametrize(("source", "target"), list(product(FORMATS, FORMATS)))


def talk_of(format, **sampled):
    return Talk().turn(format, sse(*sample(format, **sampled)))


@pairs
def test_signed_thinking_goes_only_to_the_model_that_made_it(source, target):
    talk = talk_of(source)
    for model, thinking in product("mn", (True, False)):
        body = talk.body(target, model, thinking=thinking)
        check_request(target, body)
        text = json.dumps(body)
        expected = source == target and model == "m" and thinking
        assert ("SEALED" in text, "Hmm." in text) == (expected, expected)
        assert "Let me check." in text and "INV-2291" in text and "paid" in text


@pairs
def test_request_is_well_formed_wherever_a_turn_was_stopped(source, target):
    events = sample(source)
    for size in range(len(events) + 1):
        talk = Talk().turn(source, sse(*events[:size]), status="cancelled")
        check_request(target, talk.body(target))
        text = json.dumps(body := talk.say("Again").say(" ").body(target))
        check_request(target, body)
        assert ("Let me" in text) == ("Let me" in json.dumps(events[:size]))


@pairs
@pytest.mark.parametrize("id", ["", "0", "functions.get:0", "x" * 200, "a b\n"])
def test_ids_and_names_are_made_valid_and_unique(source, target, id):
    talk = Talk()
    for _ in range(3):
        talk.turn(source, sse(*sample(source, [" \n"], id, "multi.tool ü" * 20)), result="")
    check_request(target, talk.body(target))


@formats
def test_earlier_messages_stay_the_same_bytes(format):
    talk, before = Talk(), []
    for source in FORMATS * 2:
        messages = talk.turn(source, sse(*sample(source))).request(format).messages
        assert messages[: len(before)] == before and len(messages) > len(before)
        before = messages


@formats
def test_settings_pass_through_and_their_tools_follow_ours(format):
    settings = {"temperature": 0, "tools": [{"type": "web_search"}], "stream": False}
    body = Talk().body(format, settings=settings)
    assert (body["temperature"], body["stream"]) == (0, True)
    assert "get_invoice" in str(body["tools"][0]) and body["tools"][1:] == settings["tools"]
    bare = Talk().body(format, settings={"tool_choice": "auto"}, tools=[])
    assert not {"tools", "tool_choice"} & bare.keys()


def test_defaults():
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 30000}}
    assert Talk().body("anthropic", settings=thinking)["max_tokens"] > 30000
    assert Talk().body("openai-chat")["stream_options"] == {"include_usage": True}
    assert "stream_options" not in Talk().body("openai-chat", settings={"stream_options": None})
    body = Talk().body("openai", settings={"include": ["more"]})
    assert (body["store"], body["include"]) == (False, ["more", "reasoning.encrypted_content"])


def test_defaults_are_left_out_for_models_that_refuse_them():
    assert "include" not in Talk().body("openai", "gpt-4.1")
    assert "include" not in Talk().body("openai", "deployment", thinking=False)
    assert "stream_options" not in Talk().body("openai-chat", "mistral-small-latest")
    assert "stream_options" in Talk().body("openai-chat", "mistralai/Mistral-7B")


def test_providers_call_is_sent_only_with_its_whole_result():
    result = Messages.start(1, "web_search_tool_result", tool_use_id="srv_1", content=[])
    for more, expected in (([], 0), ([Messages.stop(1)], 2)):
        talk = Talk().turn("anthropic", sse(*SEARCH, result, *more), status="cancelled")
        assert str(talk.say("Next").messages("anthropic")).count("srv_1") == expected


def test_thinking_is_off_while_an_answer_that_began_without_it_goes_on():
    talk, settings = talk_of("anthropic"), {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    assert "thinking" in talk.body("anthropic", settings=settings)
    assert "thinking" not in talk.body("anthropic", settings=settings, thinking=False)
    assert "thinking" in talk.say("Next").body("anthropic", settings=settings, thinking=False)


def test_paused_turn_is_sent_back_last_and_its_open_call_only_then():
    talk = Talk().turn("anthropic", sse(*SEARCH, *Messages.end("pause_turn")))
    assert talk.messages("anthropic")[-1]["content"][-1]["id"] == "srv_1"
    assert [message["role"] for message in talk.messages("anthropic", "n")] == ["user"]
    assert "srv_1" not in str(talk.say("Never mind").messages("anthropic"))


def test_paused_text_loses_its_trailing_space():
    events = [Messages.start(0, "text", text="So far \n"), *Messages.end("pause_turn")]
    last = Talk().turn("anthropic", sse(*events)).messages("anthropic")[-1]
    assert last == {"role": "assistant", "content": [{"type": "text", "text": "So far"}]}


def test_item_ids_are_left_out_when_their_reasoning_is():
    talk = talk_of("openai")
    assert "msg_1" in str(talk.messages("openai"))
    assert not any("id" in item for item in talk.messages("openai", thinking=False))


def test_custom_call_goes_back_as_its_text():
    item = Responses.item("done", 0, "custom_tool_call", name="note", call_id="c", input="Dear")
    _, call, output = Talk().turn("openai", sse(item, Responses.end())).messages("openai")
    assert (call["input"], output["type"]) == ("Dear", "custom_tool_call_output")


def test_chat_returns_reasoning_content_and_a_calls_signature():
    signed = {"google": {"thought_signature": "SEALED"}}
    events = [Chat.delta(reasoning_content="Hmm"), Chat.call(0, "", "a", "f", extra_content=signed)]
    message = Talk().turn("openai-chat", sse(*events, Chat.end())).messages("openai-chat")[2]
    assert message["reasoning_content"] == "Hmm"
    assert message["tool_calls"][0]["extra_content"] == signed


def test_mistral_gets_its_kind_of_id_and_no_user_message_after_a_result():
    messages = talk_of("anthropic").say("Next").messages("openai-chat", "mistral-small")
    assert [message["role"] for message in messages[3:]] == ["tool", "assistant", "user"]
    id = messages[3]["tool_call_id"]
    assert id.isalnum() and len(id) == 9
