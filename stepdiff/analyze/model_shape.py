"""Only for the claims of projects that an earlier `stepdiff new` made, which import it."""

from stepdiff.megatron_facts.model_shape import count_parameters, model_shape

__all__ = ["count_parameters", "model_shape"]
