"""torch's SGD without the wrappers that import Dynamo, which takes half of a toy's run."""

import torch


class SGD(torch.optim.SGD):
    add_param_group = torch.optim.SGD.add_param_group.__wrapped__
    zero_grad = torch.optim.SGD.zero_grad.__wrapped__
    step = torch.no_grad()(torch.optim.SGD.step.__wrapped__)
