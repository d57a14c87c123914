"""`${...}` references. They are resolved last, so they follow every override."""

import re
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_rl.cli.parsing.yaml_reader import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from lightning_rl.errors import UsageError

Key = tuple[Any, ...]

# `\${` is text, not a reference.
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*\$\{([^}]*)")
_SHORT_FORM = re.compile(r"(?<!\\)\$\{\s*(model|data\.buffer)\.(?!init_args\b|class_path\b)")
_ENVIRONMENT = "oc.env:"


def resolve(config: dict[str, Any]) -> dict[str, Any]:
    config = _long_form(config)
    _Extent(config).of((), config, ())
    try:
        resolved: Any = OmegaConf.to_container(
            OmegaConf.create(config), resolve=True, throw_on_missing=True
        )
    except OmegaConfBaseException as error:
        raise explain(error) from error
    return dict(resolved)


def explain(error: Exception) -> UsageError:
    key = getattr(error, "full_key", None) or "The config"
    return UsageError(f"{key}: {str(error).splitlines()[0]}")


def _long_form(value: Any) -> Any:
    """`${model.gamma}` means `${model.init_args.gamma}`, as the flag does."""
    if isinstance(value, dict):
        return {key: _long_form(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_long_form(item) for item in value]
    return _SHORT_FORM.sub(r"${\1.init_args.", value) if isinstance(value, str) else value


class _Extent:
    """Measures a config as it will be once resolved, since a few references can make it huge."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._values = self._characters = 0

    def of(self, key: Key, value: Any, via: tuple[Key, ...]) -> None:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        name = ".".join(map(str, via[0] if via else key))
        if self._values > MAX_VALUES or self._characters > MAX_BYTES or len(via) > MAX_DEPTH:
            raise UsageError(
                f"{name}: with references expanded, the config passes its limit of {MAX_VALUES:,} "
                f"values, {MAX_BYTES:,} characters or {MAX_DEPTH} references in a chain."
            )
        if isinstance(value, dict | list):
            for child, item in value.items() if isinstance(value, dict) else enumerate(value):
                self.of((*key, child), item, via)
        elif isinstance(value, str):
            if key in via:
                raise UsageError(f"{name} refers to itself through ${{...}}. Give it a value.")
            for reference in _REFERENCE.findall(value):
                self._follow(key, reference.strip(), (*via, key))

    def _follow(self, key: Key, reference: str, via: tuple[Key, ...]) -> None:
        is_variable = reference.startswith(_ENVIRONMENT)
        if "${" in reference or (":" in reference and not is_variable):
            raise UsageError(
                f"{'.'.join(map(str, key))}: ${{{reference}}} is not supported. A reference names "
                "one key, or an environment variable as ${oc.env:NAME}."
            )
        if is_variable:
            return
        dots = len(reference) - len(reference.lstrip("."))
        parts = [*(key[:-dots] if dots else ()), *re.findall(r"[^.\[\]]+", reference)]
        target: Any = self._config
        found: Key = ()
        for part in parts:
            if isinstance(target, list) and re.fullmatch(r"-?\d+", str(part)):
                part = int(part)
            elif not isinstance(target, dict):
                break  # Through another reference, all of which is then counted.
            try:
                target, found = target[part], (*found, part)
            except LookupError:
                return  # OmegaConf names the missing key.
        self.of(found, target, via)
