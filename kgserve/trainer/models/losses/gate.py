"""The auxiliary loss on the gate's logit h."""

from torch import Tensor
from torch.nn.functional import logsigmoid

from kgserve.trainer.models.config import AttributeHeadConfig


def compute_gate_loss(positive: Tensor, negative: Tensor, config: AttributeHeadConfig) -> Tensor:
    """Return α times KGCR eq. 15, or a variant from eq. 23, given h of `positive` and `negative` items."""
    match config.gate_loss:
        case "sigmoid":
            losses = (positive.sigmoid() - negative.sigmoid() - config.gate_loss_margin).relu()
        case "max":
            losses = (positive - negative - config.gate_loss_margin).relu()
        case "log":
            # Eq. 23 omits the minus sign, without which the loss has no minimum.
            losses = -logsigmoid(positive - negative)
    return config.gate_loss_weight * losses.mean()
