"""Decide which patches a run is about, and with which parameters."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from patcher.errors import CannotRun, did_you_mean
from patcher.registry.config import Config
from patcher.registry.discovery import Registry
from patcher.registry.patch import Patch, Selection
from patcher.registry.values import Parameter, parse_value
from patcher.syntax.pattern import BadPattern, Value

CACHE_KEY = "cache-key"
"""The built-in patch without which a warm cache can serve the code from before a user's patch."""

_ENABLED = Parameter("switch")


def select(
    registry: Registry,
    config: Config,
    environ: Mapping[str, str],
    ids: Sequence[str] = (),
    skip: Sequence[str] = (),
    assignments: Sequence[str] = (),
) -> Selection:
    """Return the patches to bring into place, and those to take out.

    `skip` outranks `ids`, which outrank the configuration, which outranks a patch's defaults.
    Choosing patches does not drop the default ones that keep results right: they are companions.
    """
    for patch_id in (*ids, *skip):
        registry.get(patch_id)
    for patch_id in config.patches:
        registry.get(patch_id, str(config.path))
    assigned = _parse_assignments(registry, assignments)
    listed = _listed_ids(registry, config)

    defaults = {name for name in registry.patches if _is_default(registry, name)}
    may_come_along = _may_come_along(registry, defaults, ids, listed)

    selected = []
    unwanted = set()
    others = []
    companions = set()
    reasons = {}
    for patch in registry.patches.values():
        if patch.id in skip:
            others.append(patch)
            reasons[patch.id] = "--skip"
            continue
        values = _configured_values(patch, config, environ)
        enabled = values.pop("enabled", None)
        values |= assigned.get(patch.id, {})
        if enabled is None and patch.opt_in and _has_unset_parameter(patch, config, values):
            enabled = False
        if listed is not None and enabled is not False and patch.id not in defaults:
            enabled = patch.id in listed

        if patch.id in may_come_along and enabled is not False:
            is_selected = True
            companions.add(patch.id)
        elif ids:
            is_selected = patch.id in ids
        elif enabled is not None:
            is_selected = bool(enabled)
        else:
            is_selected = bool(values) or not patch.opt_in
        if is_selected:
            selected.append(_bind(patch, values))
            continue
        others.append(patch)
        reasons[patch.id] = "not named"
        if listed is not None and patch.id in assigned.keys() - listed - defaults:
            raise CannotRun(
                f"--set names `{patch.id}`, which `select` in {config.path} leaves out. "
                "Add it there, or name it as an ID."
            )
        if enabled is False:
            unwanted.add(patch.id)
            reasons[patch.id] = "enabled = false"
        elif patch.id in assigned:
            raise CannotRun(f"--set names `{patch.id}`, which is not among the IDs. Add it there.")
    return Selection(
        tuple(selected),
        frozenset(unwanted),
        tuple(others),
        companions=frozenset(companions),
        left_out={name: reason for name, reason in reasons.items() if name in defaults},
    )


def _is_default(registry: Registry, patch_id: str) -> bool:
    """Return whether a patch is a default built-in one, or the user's copy of such a one."""
    patch = registry.patches[patch_id]
    return (patch.built_in or patch_id in registry.replaced) and not patch.opt_in


def _may_come_along(
    registry: Registry, defaults: set[str], ids: Sequence[str], listed: set[str] | None
) -> set[str]:
    """Return the default patches that go in where they fit, although the user chose others."""
    if any(not registry.patches[name].built_in for name in ids):
        return defaults.intersection([CACHE_KEY]).difference(ids)
    if not ids and listed is not None:
        return defaults - listed
    return set()


def select_in_place(
    registry: Registry, in_place: set[str], ids: Sequence[str], skip: Sequence[str]
) -> set[str]:
    """Return those of `ids` that are in place or, with no IDs, all that are.

    A patch that is in place can be named even if the registry no longer has it.
    """
    for patch_id in sorted({*ids, *skip} - in_place):
        registry.get(patch_id)
    return in_place.intersection(ids or in_place).difference(skip)


def _listed_ids(registry: Registry, config: Config) -> set[str] | None:
    """Return the IDs that the configuration's `select` matches, or None if it has no such key."""
    if config.select is None:
        return None
    listed = set()
    left_out = set(registry.not_in_series)
    for pattern in config.select:
        matches = {pattern}
        if pattern not in registry.patches:
            matches = {patch_id for patch_id in registry.patches if fnmatchcase(patch_id, pattern)}
        if not matches:
            hint = did_you_mean(pattern, registry.patches) or " `patcher list` shows them all."
            raise CannotRun(f"{config.path}: select: `{pattern}` matches no patch.{hint}")
        # A diff that `series` leaves out is taken only by its very ID.
        taken = matches - (left_out - {pattern})
        if not taken:
            raise CannotRun(
                f"{config.path}: select: `{pattern}` matches only diffs that `series` leaves out: "
                f"{', '.join(sorted(matches))}. List them there, or select them by their IDs."
            )
        listed.update(taken)
    return listed


def _parse_assignments(
    registry: Registry, assignments: Sequence[str]
) -> dict[str, dict[str, Value]]:
    """Return the values that `--set` gives, by patch and parameter."""
    assigned: dict[str, dict[str, Value]] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        patch_id, _, name = key.rpartition(".")
        if not (equals and patch_id):
            raise CannotRun(f"--set {assignment}: expected ID.PARAM=VALUE.")
        try:
            parameter = _parameter(registry.get(patch_id), name)
            value = parameter.check(parse_value(text, parameter.type))
        except ValueError as error:
            raise CannotRun(f"--set {key}: {error}") from None
        assigned.setdefault(patch_id, {})[name] = value
    return assigned


def _configured_values(
    patch: Patch, config: Config, environ: Mapping[str, str]
) -> dict[str, Value]:
    """Return the values that the configuration gives a patch, `enabled` among them."""
    values = {}
    for name, setting in config.patches.get(patch.id, {}).items():
        try:
            parameter = _ENABLED
            if name != "enabled":
                parameter = _parameter(patch, name)
            value = setting.resolve(environ, parameter.type)
            if value is not None:
                values[name] = parameter.check(value)
        except ValueError as error:
            key = f"patch.{patch.id}.{name}"
            if setting.env and setting.env not in str(error):
                key += f" (from {setting.env})"
            raise CannotRun(f"{config.path}: {key}: {error}") from None
    return values


def _has_unset_parameter(patch: Patch, config: Config, values: Mapping[str, Value]) -> bool:
    """Return whether the configuration ties the patch to an unset variable, which means "off"."""
    unset = config.patches.get(patch.id, {}).keys() - values.keys()
    if unset and not values:
        return True
    for name, parameter in patch.parameters.items():
        if parameter.default is None and name in unset:
            return True
    return False


def _parameter(patch: Patch, name: str) -> Parameter:
    """Return a patch's parameter. Raise ValueError if it has none of that name."""
    if name in patch.parameters:
        return patch.parameters[name]
    hint = did_you_mean(name, [*patch.parameters, "enabled"])
    if name == "enabled" or not hint:
        hint = f" See `patcher show {patch.id}`."
    raise ValueError(f"`{patch.id}` has no parameter `{name}`.{hint}")


def _bind(patch: Patch, given: Mapping[str, Value]) -> Patch:
    """Return the patch with the given values, or else the defaults, filled into its code."""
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
