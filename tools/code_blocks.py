"""Finds the code blocks of a Markdown page, and reads the marks that say how to run them.

A mark is an HTML comment on the line above a block, so readers of the page do not see it.
`docs/architecture.md` lists the marks.
"""

import dataclasses
import pathlib
import re

from markdown_it import MarkdownIt

RUN_LANGUAGES = ("sh", "python")
SHOWN_LANGUAGES = ("text", "csv", "json", "latex")

_COMMENT = re.compile(r"<!--\s*(.*?)\s*-->")
_MARK = re.compile(r"(slow|in the clone)|(file|needs): (.+)")


class MarkupError(ValueError):
    """A block has no known language, or a mark that is not known."""


@dataclasses.dataclass(frozen=True)
class Block:
    """One fenced code block.

    Attributes:
      line: The line of its opening fence, counted from 1.
      language: The word after that fence.
      code: The text between the fences.
      mark: `slow`, `in the clone`, `file` or `needs`. It is empty for a block without a mark.
      argument: The name of the file, or what the block needs.
    """

    line: int
    language: str
    code: str
    mark: str = ""
    argument: str = ""


def read_blocks(page: pathlib.Path) -> list[Block]:
    """Returns the blocks of a page that are code to run or files to save, in the page's order.

    Raises:
      MarkupError: For a block that would otherwise go unchecked without anyone having said so.
    """
    text = page.read_text(encoding="utf-8")
    lines, blocks = ["", *text.splitlines()], []
    for token in MarkdownIt().parse(text):
        if token.type not in ("fence", "code_block") or token.map is None:
            continue
        line, language = token.map[0] + 1, token.info.strip()
        if language not in RUN_LANGUAGES + SHOWN_LANGUAGES:
            known = ", ".join(RUN_LANGUAGES + SHOWN_LANGUAGES)
            raise MarkupError(f"{page}:{line}: a block needs a fence with one of: {known}.")
        block = Block(line, language, token.content)
        if comment := _COMMENT.search(lines[line - 1]):
            if not (mark := _MARK.fullmatch(comment[1])):
                raise MarkupError(f"{page}:{line - 1}: {comment[0]} is not a known mark.")
            block = dataclasses.replace(block, mark=mark[1] or mark[2], argument=mark[3] or "")
        if language in RUN_LANGUAGES or block.mark == "file":
            blocks.append(block)
    return blocks
