"""What the `onnx` package knows of an op at an opset: its inputs, its attributes, and the function that defines it."""

# The stubs of `onnx` lack much of `OpSchema`.
# pyright: reportAttributeAccessIssue=false

from collections.abc import Sequence
from dataclasses import replace

import onnx
from onnx import defs, helper

from ....dialects.errors import Error, need, printable
from .parsing import Parser
from .records import Attribute, Function, Node, Opsets
from .registry import Value


def schema_of(node: Node, opsets: Opsets) -> defs.OpSchema:
    need(node.domain in opsets, "the model gives no version of its domain")
    try:
        return defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    except (defs.SchemaError, TypeError):
        raise Error(f"opset {opsets[node.domain]} has no such op") from None


def is_function(node: Node) -> bool:
    """Whether the standard defines the op by other ops, in its newest version."""
    if not defs.has(node.op_type, node.domain):
        return False
    schema = defs.get_schema(node.op_type, node.domain)
    return schema.has_function or schema.has_context_dependent_function


def checked_attributes(node: Node, schema: defs.OpSchema, inputs: Sequence[Value | None]) -> dict[str, Attribute]:
    """The node's attributes and the defaults of the others, once the node is seen to fit its schema."""
    need(schema.min_input <= len(inputs) <= schema.max_input, f"it cannot have {len(inputs)} inputs")
    for formal, value in zip(schema.inputs, inputs, strict=False):
        is_optional = formal.option == defs.OpSchema.FormalParameterOption.Optional
        need(is_optional or value is not None, f"its input {formal.name} is missing")
    declared = schema.attributes
    for name, attribute in node.attributes.items():
        need(name in declared, f"it has no attribute {printable(name)!r} in this opset")
        need(
            attribute.proto.type == declared[name].type.value,
            f"its attribute {name} must be {declared[name].type.name}",
        )
    for name, formal in declared.items():
        need(name in node.attributes or not formal.required, f"its attribute {name} is missing")
    defaults = Parser().attributes(each.default_value for each in declared.values() if each.default_value.name)
    return defaults | node.attributes


def standard_function(node: Node, schema: defs.OpSchema, inputs: Sequence[Value | None], opsets: Opsets) -> Function:
    """The function that the standard gives for a node. Some depend on its attributes and on the types of its inputs."""
    opset = opsets[node.domain]
    if schema.has_function:
        version = _nearest(schema.function_opset_versions, opset)
        text = schema.get_function_with_opset_version(version)
    else:
        need(schema.has_context_dependent_function, f"it is not supported in opset {opset}")
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        types = [_type_of(value).SerializeToString() for value in inputs]
        call = _proto_of(node, inputs).SerializeToString()
        try:
            text = schema.get_context_dependent_function_with_opset_version(version, call, types)
        except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Error(f"onnx cannot expand it: {error}") from None
    need(text, "onnx cannot expand it for these inputs and attributes")
    function = Parser().function(onnx.FunctionProto.FromString(text))
    return replace(function, opsets={node.domain: version} | function.opsets)


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _proto_of(node: Node, inputs: Sequence[Value | None]) -> onnx.NodeProto:
    names = ["" if value is None else name for name, value in zip(node.inputs, inputs, strict=False)]
    proto = helper.make_node(node.op_type, names, node.outputs, domain=node.domain)
    for name, attribute in node.attributes.items():
        proto.attribute.append(attribute.proto)
        proto.attribute[-1].name = name
    return proto
