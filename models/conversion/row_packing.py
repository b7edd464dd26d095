"""Expands an ONNX graph that was traced with `PackedRowLayout` to a batch of several rows.

A value is per-row if it depends on a per-row input or an unpack operator, with no pack operator in
between. The nodes that compute such values are copied for each row, so that attention reads each
row's KV cache in place and without padding. The other nodes run once, on the packed rows.

The inputs of the new graph are the shared inputs, `row_lengths`, and then the per-row inputs of
each row. A row of length 0 is skipped, and its inputs may be omitted; row 0 is required. The
outputs are the shared outputs, and then the per-row outputs of each row.
"""

from collections.abc import Collection, Sequence

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from surtitle.models.row_layout import PACK_OPERATOR, UNPACK_OPERATOR

ROW_LENGTHS_INPUT = "row_lengths"
# Whether a row's length is not 0.
ROW_CONDITION = "has_row"
TIME_AXIS = 0


def expand_rows(graph: GraphProto, shared_input_names: Collection[str], row_count: int) -> None:
    """Rewrite `graph` in place for up to `row_count` rows."""
    shared_inputs = [value for value in graph.input if value.name in shared_input_names]
    row_inputs = [value for value in graph.input if value.name not in shared_input_names]
    expander = _NodeExpander(graph, [value.name for value in row_inputs], row_count)
    nodes = expander.expand_nodes()

    row_lengths = helper.make_tensor_value_info(ROW_LENGTHS_INPUT, TensorProto.INT64, [row_count])
    inputs = [*shared_inputs, row_lengths]
    outputs = [value for value in graph.output if value.name not in expander.row_value_names]
    row_outputs = [value for value in graph.output if value.name in expander.row_value_names]
    initializers = list(graph.initializer)
    for row in range(row_count):
        renamed_inputs = [
            _rename_value(value, _get_row_name(value.name, row)) for value in row_inputs
        ]
        inputs += renamed_inputs
        outputs += [_rename_value(value, _get_row_name(value.name, row)) for value in row_outputs]
        if row > 0:
            # An initializer with the name of an input is its default value.
            initializers += [_create_empty_tensor(value) for value in renamed_inputs]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, outputs, initializers))


class _NodeExpander:
    """Replaces the placeholders of one graph, and copies its per-row nodes for each row."""

    def __init__(self, graph: GraphProto, row_input_names: Sequence[str], row_count: int) -> None:
        self._graph = graph
        self._rows = range(row_count)
        self._values_by_name = {value.name: value for value in [*graph.value_info, *graph.output]}
        self.row_value_names = set(row_input_names)
        """The per-row values. It is complete after `expand_nodes`."""

    def expand_nodes(self) -> list[NodeProto]:
        """Return the new nodes, in topological order."""
        nodes = [
            helper.make_node("Cast", [ROW_LENGTHS_INPUT], [ROW_CONDITION], to=TensorProto.BOOL),
            helper.make_node(
                "Split",
                [ROW_CONDITION],
                self._get_row_names(ROW_CONDITION),
                num_outputs=len(self._rows),
            ),
        ]
        # Per-row nodes are deferred until the next pack operator, to minimize the `If` nodes.
        row_nodes: list[NodeProto] = []
        for index, node in enumerate(self._graph.node):
            if node.op_type == UNPACK_OPERATOR:
                self.row_value_names.update(node.output)
                inputs = [*node.input, ROW_LENGTHS_INPUT]
                outputs = self._get_row_names(node.output[0])
                nodes.append(helper.make_node("Split", inputs, outputs, axis=TIME_AXIS))
            elif node.op_type == PACK_OPERATOR:
                nodes += self._copy_for_each_row(row_nodes, self._graph.node[index:])
                row_nodes = []
                inputs = self._get_row_names(node.input[0])
                nodes.append(helper.make_node("Concat", inputs, node.output, axis=TIME_AXIS))
            elif self.row_value_names.isdisjoint(node.input):
                nodes.append(node)
            else:
                self.row_value_names.update(node.output)
                row_nodes.append(node)
        return nodes + self._copy_for_each_row(row_nodes, later_nodes=[])

    def _get_row_names(self, name: str) -> list[str]:
        return [_get_row_name(name, row) for row in self._rows]

    def _copy_for_each_row(
        self, row_nodes: Sequence[NodeProto], later_nodes: Sequence[NodeProto]
    ) -> list[NodeProto]:
        """Return `row_nodes` for row 0, and an `If` node that contains them for each other row."""
        if not row_nodes:
            return []
        used_names = {value.name for value in self._graph.output}
        for node in later_nodes:
            used_names.update(node.input)
        output_names = [name for node in row_nodes for name in node.output if name in used_names]
        first_row_names = {name: _get_row_name(name, 0) for name in self.row_value_names}
        nodes = [_rename_node_values(node, first_row_names) for node in row_nodes]
        return nodes + [self._build_if_node(row_nodes, output_names, row) for row in self._rows[1:]]

    def _build_if_node(
        self, row_nodes: Sequence[NodeProto], output_names: Sequence[str], row: int
    ) -> NodeProto:
        """Return a node that runs `row_nodes` for `row`, or outputs empty tensors without it."""
        new_names = {name: _get_row_name(name, row) for name in self.row_value_names}
        if_output_names = [new_names[name] for name in output_names]
        then_outputs = []
        else_outputs = []
        for name in output_names:
            value = self._values_by_name[name]
            # A branch cannot define a name of the enclosing graph.
            then_outputs.append(_rename_value(value, f"{new_names[name]}.then"))
            else_outputs.append(_rename_value(value, f"{new_names[name]}.else"))
            new_names[name] = then_outputs[-1].name
        then_nodes = [_rename_node_values(node, new_names) for node in row_nodes]
        else_nodes = [
            helper.make_node("Constant", [], [value.name], value=_create_empty_tensor(value))
            for value in else_outputs
        ]
        return helper.make_node(
            "If",
            [_get_row_name(ROW_CONDITION, row)],
            if_output_names,
            then_branch=helper.make_graph(then_nodes, "then", [], then_outputs),
            else_branch=helper.make_graph(else_nodes, "else", [], else_outputs),
        )


def _get_row_name(name: str, row: int) -> str:
    return f"{name}.row{row}"


def _rename_node_values(node: NodeProto, new_names: dict[str, str]) -> NodeProto:
    """Return a copy of `node` in which the inputs and outputs in `new_names` are renamed."""
    return NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        attribute=node.attribute,
        input=[new_names.get(name, name) for name in node.input],
        output=[new_names.get(name, name) for name in node.output],
    )


def _rename_value(value: ValueInfoProto, name: str) -> ValueInfoProto:
    """Return a copy of `value` with unnamed dynamic dimensions, as they differ between rows."""
    tensor_type = value.type.tensor_type
    shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor_type.shape.dim]
    return helper.make_tensor_value_info(name, tensor_type.elem_type, shape)


def _create_empty_tensor(value: ValueInfoProto) -> TensorProto:
    """Return zeros with the name and type of `value`, and size 0 in each dynamic dimension."""
    tensor_type = value.type.tensor_type
    shape = [dim.dim_value for dim in tensor_type.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
    return numpy_helper.from_array(np.zeros(shape, dtype), value.name)
