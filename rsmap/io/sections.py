"""The parts of a report that later commands fill in. Each has a checksum, to tell an edit."""

import re
import zlib

SECTION = re.compile(rb"<!-- rsmap (\w+) (\w{8}) -->(.*?)<!-- /rsmap -->", re.DOTALL)


def marked(name: str, text: str) -> str:
    return f"<!-- rsmap {name} {_checksum(text.encode(errors='replace'))} -->{text}<!-- /rsmap -->"


def own_sections(page: bytes) -> dict[str, bytes]:
    """Those that are as rsmap wrote them, with their marks."""
    found = SECTION.finditer(page)
    return {own[1].decode(): own[0] for own in found if own[2].decode() == _checksum(own[3])}


def with_sections(page: bytes, sections: dict[str, bytes]) -> bytes:
    """One that the page lacks, or that was edited there, is left out."""
    for name, old in own_sections(page).items():
        page = page.replace(old, sections.get(name, old))
    return page


def without_sections(page: bytes) -> bytes:
    return with_sections(page, dict.fromkeys(own_sections(page), b""))


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"
