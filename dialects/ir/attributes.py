"""Python values as xDSL attributes, and back."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, BoolAttr, BytesAttr, FloatAttr, IntegerAttr, StringAttr, f64, i1, i64
from xdsl.ir import Attribute

from ..core.dtypes import DTYPES, ELEMENT_TYPES
from ..errors import Error


def encode(value: object) -> Attribute:
    """Numbers are scalar attributes, because xDSL's dense ones do not survive printing when they hold inf or NaN."""
    if isinstance(value, bool):
        return BoolAttr.from_bool(value)
    if isinstance(value, int):
        return IntegerAttr(value, i64)
    if isinstance(value, float):
        return FloatAttr(value, f64)
    if isinstance(value, str):
        # xDSL reads whatever is not ASCII back as bytes.
        if value.isascii():
            return StringAttr(value)
        return BytesAttr(value.encode(errors="surrogatepass"))
    if isinstance(value, np.dtype):
        return ELEMENT_TYPES[value]
    if isinstance(value, Iterable):
        return ArrayAttr(map(encode, value))
    raise Error(f"{value!r:.40} is not an attribute value that pd ops take")


def decode(attribute: Attribute) -> Any:
    if isinstance(attribute, IntegerAttr):
        if attribute.type == i1:
            return bool(attribute.value.data)
        return attribute.value.data
    if isinstance(attribute, FloatAttr):
        return attribute.value.data
    if isinstance(attribute, StringAttr):
        return attribute.data
    if isinstance(attribute, BytesAttr):
        return as_text(attribute.data)
    if isinstance(attribute, ArrayAttr):
        return tuple(map(decode, attribute.data))
    if attribute in DTYPES:
        return DTYPES[attribute]
    raise Error(f"{attribute} is not an attribute value that pd ops take")


def as_text(literal: bytes) -> str:
    try:
        return literal.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise Error(f"the string {literal!r:.60} is not UTF-8") from None
