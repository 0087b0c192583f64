"""Parses XML as people paste it, within the limits of `bounds`, and without expanding entities."""

import re
from collections.abc import Callable
from typing import TypeVar
from xml.etree.ElementTree import Element as Element
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from nemo_numa._captures import bounds
from nemo_numa._rank.errors import InputError

T = TypeVar("T")


def parse(text: str, root_tag: str) -> Element:
    """A prompt or a code fence before and after the document is passed over."""
    bounds.check_count(text.count("<"), bounds.ITEMS, "XML tags")
    marks = ("<?xml", "<!DOCTYPE", "<!--", f"<{root_tag}")
    start = min(text.index(mark) for mark in marks if mark in text)
    body, closing, after = text[start:].rpartition(f"</{root_tag}>")
    document = body + closing if closing else after
    document = re.sub(r"\A<\?xml[^>]*>", "", document)  # The text is decoded already, whatever it declares.
    blank_lines = "\n" * text.count("\n", 0, start)  # These keep the line numbers in errors right.
    try:
        root: Element = ElementTree.fromstring(blank_lines + document)
    except DefusedXmlException:
        cause = "it declares XML entities, which are never expanded"
        raise InputError("xml-entities", cause, "use the file as hwloc or NCCL wrote it") from None
    except ParseError as error:
        raise ValueError(f"its XML is damaged or cut short ({error})") from None
    level, depth = [root], 0
    while level:
        bounds.check_count(depth := depth + 1, bounds.NESTING, "levels of XML elements")
        for element in level:
            element.tag = element.tag.rpartition("}")[2]  # An editor may have added a namespace.
        level = [child for element in level for child in element]
    return root


def attribute(element: Element, name: str, parse_value: Callable[[str], T]) -> T | None:
    """The attribute's parsed value, or None if the attribute is absent or blank."""
    text = element.get(name, "").strip()
    try:
        return parse_value(text) if text else None
    except ValueError as error:
        raise ValueError(f"the {name} of a <{element.tag}> element is garbled ({str(error)[:100]})") from None


def required(element: Element, name: str, parse_value: Callable[[str], T]) -> T:
    value = attribute(element, name, parse_value)
    if value is None:
        raise ValueError(f"a <{element.tag}> element has no {name}")
    return value


def speed(text: str) -> float | None:
    """None for the 0 or -1 that stands for an unknown speed."""
    value = float(text)
    if not -1 <= value < 1e12:
        raise ValueError(f"{text[:40]!r} is not a speed")
    return value if value > 0 else None
