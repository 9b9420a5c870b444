"""Every plugin, with its settings and whether it can be used."""

from typing import Any

from hyperbench.errors import BrokenPlugin
from hyperbench.plugins import registry


def _describe(kind: registry.Registry[Any], name: str) -> dict[str, Any]:
    about: dict[str, Any] = {"name": name, "description": "", "citation": "", "settings": {}}
    try:
        plugin = kind.load(name)
        about["description"], about["citation"] = ((plugin.__doc__ or "").strip().partition("\n")[0], plugin.citation)
        for key, field in plugin.model_fields.items():
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            about["settings"][key] = {
                "default": default,
                "required": field.is_required(),
                "description": field.description or "",
            }
        reason = plugin.model_construct().unavailable()
    except Exception as error:
        reason = str(error) if isinstance(error, BrokenPlugin) else repr(error)
    return {**about, "available": reason is None, "reason": reason}


def list_plugins() -> dict[str, list[dict[str, Any]]]:
    """Methods, datasets and metrics. One that does not load is listed with its error."""
    kinds = (registry.methods, registry.datasets, registry.metrics)
    return {f"{kind.noun}s": [_describe(kind, name) for name in kind.names()] for kind in kinds}
