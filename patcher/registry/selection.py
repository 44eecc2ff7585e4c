"""Decide which patches a run is about, and with which parameters."""

from collections.abc import Mapping, Sequence

from patcher.errors import CannotRun
from patcher.registry.config import Config
from patcher.registry.discovery import Registry
from patcher.registry.patch import Patch, Selection
from patcher.registry.spelling import did_you_mean
from patcher.registry.values import Parameter, parse
from patcher.syntax.pattern import BadPattern, Value

_ENABLED = Parameter.model_construct(type="switch")


def select(
    registry: Registry,
    config: Config,
    environ: Mapping[str, str],
    ids: Sequence[str] = (),
    skip: Sequence[str] = (),
    assignments: Sequence[str] = (),
) -> Selection:
    """`skip` outranks `ids`, which outrank the configuration, which outranks defaults."""
    for patch_id in (*ids, *skip):
        registry.get(patch_id)
    for patch_id in config.patches:
        registry.get(patch_id, str(config.path))
    assigned = _assigned(registry, assignments)

    selected, unwanted, others = [], set(), []
    for patch in registry.patches.values():
        if patch.id in skip:
            others.append(patch)
            continue
        enabled, values = _configured(patch, config, environ)
        values |= assigned.get(patch.id, {})
        if enabled is None and patch.opt_in and _has_unset_parameter(patch, config, values):
            enabled = False
        by_default = enabled or not patch.opt_in or bool(values)
        if patch.id in ids or (not ids and by_default and enabled is not False):
            selected.append(_bound(patch, values))
            continue
        others.append(patch)
        if enabled is False:
            unwanted.add(patch.id)
        elif patch.id in assigned:
            raise CannotRun(f"--set names `{patch.id}`, which is not among the IDs. Add it there.")
    return Selection(tuple(selected), frozenset(unwanted), tuple(others))


def _assigned(registry: Registry, assignments: Sequence[str]) -> dict[str, dict[str, Value]]:
    assigned: dict[str, dict[str, Value]] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        patch_id, _, name = key.rpartition(".")
        if not (equals and patch_id):
            raise CannotRun(f"--set {assignment}: expected ID.PARAM=VALUE.")
        try:
            parameter = _parameter(registry.get(patch_id), name)
            assigned.setdefault(patch_id, {})[name] = parameter.check(parse(text, parameter.type))
        except ValueError as error:
            raise CannotRun(f"--set {key}: {error}") from None
    return assigned


def _configured(
    patch: Patch, config: Config, environ: Mapping[str, str]
) -> tuple[bool | None, dict[str, Value]]:
    """Whether the configuration enables the patch, and the parameters that it sets."""
    enabled, values = None, {}
    for name, setting in config.patches.get(patch.id, {}).items():
        try:
            parameter = _ENABLED if name == "enabled" else _parameter(patch, name)
            value = setting.resolve(environ, parameter.type)
            if value is not None and name == "enabled":
                enabled = bool(parameter.check(value))
            elif value is not None:
                values[name] = parameter.check(value)
        except ValueError as error:
            origin = (
                f" (from {setting.env})" if setting.env and setting.env not in str(error) else ""
            )
            raise CannotRun(f"{config.path}: patch.{patch.id}.{name}{origin}: {error}") from None
    return enabled, values


def _has_unset_parameter(patch: Patch, config: Config, values: Mapping[str, Value]) -> bool:
    """Whether the configuration ties the patch to a variable that is unset, which is "off"."""
    unset = config.patches.get(patch.id, {}).keys() - values.keys()
    required = {name for name, parameter in patch.parameters.items() if parameter.default is None}
    return bool(unset & required) or (bool(unset) and not values)


def _parameter(patch: Patch, name: str) -> Parameter:
    if name not in patch.parameters:
        hint = did_you_mean(name, [*patch.parameters, "enabled"] if name != "enabled" else [])
        raise ValueError(
            f"`{patch.id}` has no parameter `{name}`.{hint or f' See `patcher show {patch.id}`.'}"
        )
    return patch.parameters[name]


def _bound(patch: Patch, given: Mapping[str, Value]) -> Patch:
    values = {}
    for name, parameter in patch.parameters.items():
        value = given.get(name, parameter.default)
        if value is None:
            raise CannotRun(
                f"`{patch.id}` needs `{name}`, {parameter.rule}. Add --set {patch.id}.{name}=VALUE,"
                " or give it a value through patcher.toml."
            )
        values[name] = parameter.check(value)
    try:
        return patch.bind(values)
    except BadPattern as error:
        raise CannotRun(f"{patch.path}: with its parameters filled in, code is {error}.") from None
