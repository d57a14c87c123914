"""`${...}` references. They are resolved last, so they follow every override."""

import re
from collections.abc import Callable
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_rl.cli.parsing.yaml_reader import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from lightning_rl.core.errors import UsageError
from lightning_rl.settings import variables

Key = tuple[Any, ...]

# `\${` is text, not a reference.
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*\$\{([^}]*)")
_SHORT_FORM = re.compile(r"(?<!\\)\$\{\s*(model|data\.buffer)\.(?!init_args\b|class_path\b)")
_VARIABLE = re.compile(rf"(?<!\\)((?:\\\\)*)({variables.REFERENCE.pattern})")
# While other references are resolved, a variable's is its number between these two characters.
_STAND_IN = re.compile("\ue000(\\d+)\ue001")
# Arguments of other people's code may be secrets. Elsewhere a value is the run's own setting.
_KEPT_AS_REFERENCES = re.compile(
    r"(data|evaluation)\.env\.kwargs\."
    r"|((data|evaluation)\.env\.wrappers|model\.init_args\.encoder|evaluation\.metrics|trainer)"
    r"\.(.*\.)?(init_args|dict_kwargs)\."
)


def resolve(config: dict[str, Any]) -> dict[str, Any]:
    """Variables are read here and not by OmegaConf, since some must stay references."""
    read: list[str] = []

    def stand_in(found: re.Match[str]) -> str:
        read.append(found[2])
        return f"{found[1][::2]}\ue000{len(read) - 1}\ue001"

    def with_variables(key: str, text: str) -> Any:
        pieces = _STAND_IN.split(text)
        if len(pieces) == 1 or max(map(int, pieces[1::2])) >= len(read):
            return text
        pieces[1::2] = [read[int(number)] for number in pieces[1::2]]
        value = variables.value_of(key, reference := variables.sealed({variables.PIECES: pieces}))
        return reference if _KEPT_AS_REFERENCES.match(key) else value

    # `${model.gamma}` means `${model.init_args.gamma}`, as the flag does.
    config = _with_texts(config, lambda _, text: _SHORT_FORM.sub(r"${\1.init_args.", text))
    config = _with_texts(config, lambda _, text: _VARIABLE.sub(stand_in, text))
    _Extent(config).of((), config, ())
    try:
        resolved: Any = OmegaConf.to_container(
            OmegaConf.create(config), resolve=True, throw_on_missing=True
        )
    except OmegaConfBaseException as error:
        raise explain(error) from error
    return dict(_with_texts(resolved, with_variables))


def explain(error: Exception) -> UsageError:
    key = getattr(error, "full_key", None) or "The config"
    return UsageError(f"{key}: {str(error).splitlines()[0]}")


def _with_texts(value: Any, change: Callable[[str, str], Any], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_texts(x, change, f"{key}{name}.") for name, x in value.items()}
    if isinstance(value, list):
        return [_with_texts(x, change, f"{key}{place}.") for place, x in enumerate(value)]
    return change(key[:-1], value) if isinstance(value, str) else value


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
        if "${" in reference or ":" in reference:
            raise UsageError(
                f"{'.'.join(map(str, key))}: ${{{reference}}} is not supported. A reference names "
                "one key, or an environment variable as ${oc.env:NAME}."
            )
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
