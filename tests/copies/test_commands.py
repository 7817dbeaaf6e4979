from tests.cli.process import Shell
from tests.copies.billing import AGENTS, refunded  # noqa: F401
from turnlog.testing import Reply


def operator(talk, folder):
    token = talk.app.token("olga", roles=["operator"])
    return Shell(folder, {"TURNLOG_URL": talk.app.url, "TURNLOG_TOKEN": token})


async def test_an_export_replays_with_no_server_and_imports_once(talk, tmp_path):
    view, shell = await refunded(talk), operator(talk, tmp_path)
    (tmp_path / "c.jsonl").write_text((await shell("export", talk.id)).ok)
    at = "--json", "--at", str(view.calls[0].history[-1].seq)
    replayed = (await Shell(tmp_path)("replay", "c.jsonl", *at)).json
    assert replayed == (await shell("show", talk.id, *at)).json
    assert (await shell("import", "c.jsonl", "--as", "copy")).ok == "Imported copy.\n"
    data = (tmp_path / "c.jsonl").read_bytes()
    assert (await shell("import", "-", "--as", "copy", input=data)).ok == "copy is there already.\n"
    assert "is cut off" in (await shell("import", "-", input=data[:-30])).error


async def test_fork_prints_the_new_answer_and_marks_a_changed_result(talk, tmp_path):
    await refunded(talk)
    talk.script(Reply("It is due."))
    fork = "fork", talk.id, "--turn", "2", "--as", "again", "--result"
    shell = operator(talk, tmp_path)
    assert "CALL=JSON" in (await shell(*fork, "1.2=due")).error
    done = await shell(*fork, '1.2={"status": "due"}')
    assert done.ok.endswith("id: INV-1 · changed result\nIt is due.\n")
    assert f"turnlog diff {talk.id} again" in done.err
