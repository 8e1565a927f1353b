"""The runner of the manual's code blocks, on small pages that import nothing."""

import pytest

from tools import run_blocks


@pytest.fixture
def check(tmp_path, capsys):
    """Returns a function that runs a page, and gives the exit status and what was printed."""

    def run(text, *flags):
        page = tmp_path / "page.md"
        page.write_text(text)
        return run_blocks.main([str(page), "--show", *flags]), capsys.readouterr().out

    return run


def fence(language, code, mark=None):
    comment = f"<!-- {mark} -->\n" if mark else ""
    return f"{comment}```{language}\n{code}\n```\n\n"


def test_blocks_share_a_new_folder_and_their_variables(check):
    status, output = check(
        fence("python", "import os\nbefore = os.listdir()")
        + fence("text", "6", mark="file: six.txt")
        + fence("sh", "echo 7 | cat six.txt - > both.txt")
        + fence("python", "print(before, open('both.txt').read().split())")
    )
    assert status == 0 and "[] ['6', '7']" in output


@pytest.mark.parametrize(
    "block",
    [fence("sh", "false\ntrue"), fence("sh", "false | cat"), fence("python", "import sys; 1 / 0")],
)
def test_a_failure_anywhere_in_a_block_ends_the_page(check, block):
    status, output = check(block + fence("sh", "echo reached"))
    assert status == 1 and "page.md:1\n" in output and "reached" not in output


def test_a_traceback_gives_the_line_in_the_page(check):
    assert 'page.md", line 5' in check("# Title\n\n" + fence("python", "x = 0\n1 / x"))[1]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [((), {"quick"}), (("--slow",), {"quick", "slow"}), (("--clone",), {"quick", "launch.py"})],
)
def test_marked_blocks_run_only_when_asked_for(check, flags, expected):
    status, output = check(
        fence("sh", "echo quick")
        + fence("sh", "echo slow", mark="slow")
        + fence("sh", "ls launch.py", mark="in the clone")
        + fence("sh", "echo hardware", mark="needs: a GPU")
        + fence("text", "echo shown"),
        *flags,
    )
    words = {"quick", "slow", "launch.py", "hardware", "shown"}
    assert status == 0 and words & set(output.splitlines()) == expected


@pytest.mark.parametrize(
    "block", [fence("", "true"), fence("bash", "true"), "    true\n", fence("sh", "true", "slwo")]
)
def test_a_block_that_would_go_unchecked_is_refused(check, block):
    status, output = check(block)
    assert status == 1 and "page.md:1: " in output
