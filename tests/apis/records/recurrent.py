import torch

from tests.apis.harness import record


def cells(make):
    width = 4 * make.size(7)
    gates = [make.fitting((make.size(5), width)) for _ in range(2)]
    yield *gates, make(5, 7), make.fitting([width]), make.fitting([width])
    yield make(3, 8, layout="transposed"), make(3, 8), make(3, 2), None, None


def lstm_cell(input_gates, hidden_gates, cx, *biases):
    gates = input_gates + hidden_gates + sum(bias for bias in biases if bias is not None)
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cy = f * cx + i * g
    return o * cy.tanh(), cy, torch.cat([i, f, g, o], 1)


def cell_gradients(make):
    for layout in "dense", "transposed":
        states = [make(5, 7, layout=layout) for _ in range(4)]
        batch, width = states[0].shape
        yield *states, make.fitting((batch, 4 * width), low=0.1, high=0.9), True


def lstm_cell_backward(grad_hy, grad_cy, cx, cy, activated, _):
    sigmoid_backward, tanh_backward = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
    (i, f, g, o), squashed = activated.chunk(4, 1), cy.tanh()
    total = tanh_backward(grad_hy * o, squashed) + grad_cy
    parts = [sigmoid_backward(total * g, i), sigmoid_backward(total * cx, f)]
    parts += [tanh_backward(total * i, g), sigmoid_backward(grad_hy * squashed, o)]
    grad_gates = torch.cat(parts, 1)
    return grad_gates, total * f, grad_gates.sum(0)


record("aclnnThnnFusedLstmCell", lstm_cell, cells)
record("aclnnThnnFusedLstmCellBackward", lstm_cell_backward, cell_gradients, slack=4)
