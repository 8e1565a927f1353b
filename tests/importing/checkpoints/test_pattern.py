"""Finding a user's checkpoints by a pattern."""

import os

import pytest

from ntk_vs_finite import UserError
from ntk_vs_finite.importing.checkpoints.pattern import Pattern


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")


def test_numbers_may_be_padded_and_repeated_and_all_else_is_literal(tmp_path):
    root = tmp_path / "run [old]*"
    make(root, "w8/(a).8-s01/0010", "w8/(a).8-s01/002", "w016/(a).16-s0/0", "w8/(a).8-s1/best")
    make(root, "w8/(a).16-s0/5", "w8/(a)x8-s0/5", "w8/(a).8-s2/7.orbax-checkpoint-tmp-1/item")
    listing = Pattern.parse(f"{root}/w{{width}}/(a).{{width}}-s{{member}}/{{step:04d}}").find()
    assert [each[:3] for each in listing.checkpoints] == [(8, 1, 2), (8, 1, 10), (16, 0, 0)]
    assert [path.name for path in listing.unfinished] == ["7.orbax-checkpoint-tmp-1"]
    assert {path.name for path in listing.others} == {"best", "(a).16-s0", "(a)x8-s0"}
    assert "3 checkpoint(s) of 2 network(s), at width 8, 16" in listing.describe()


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("w{width}/last", r"has no \{step\}"),
        ("{width}{step}", "nothing between them"),
        ("w{width}/seed{seed}/{step}", r"\{seed\} is no field"),
        ("w{width}/s0/{step}.pt", r"nearest path is .*/w8/s0/"),
        ("absent/{width}/{step}", "nothing of that kind"),
        ("w{width}/s0/{step}", "s0/01 and .*s0/1 have the same"),
    ],
)
def test_a_pattern_that_cannot_work_is_explained(tmp_path, pattern, cause):
    make(tmp_path, "w8/s0/1", "w8/s0/01")
    with pytest.raises(UserError, match=cause):
        Pattern.parse(f"{tmp_path}/{pattern}").find()


def test_a_signature_notices_a_rewrite_of_the_same_size_within_a_second(tmp_path):
    make(tmp_path, "8/1/arrays/a")
    [checkpoint] = Pattern.parse(f"{tmp_path}/{{width}}/{{step}}").find().checkpoints
    signatures = []
    for nanoseconds in (1000, 1000, 2000):
        os.utime(tmp_path / "8/1/arrays/a", ns=(0, 10**18 + nanoseconds))
        signatures.append(checkpoint.signature())
    assert signatures[0] == signatures[1] != signatures[2]
