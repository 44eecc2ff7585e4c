"""Open an image by any of its names: in a registry, in an archive, or in a Dockerfile."""

import os
import posixpath
from pathlib import Path

from patcher.errors import CannotRun
from patcher.targets.image.install import ImageInstall, find_install
from patcher.targets.target import TargetOptions


def open_image(spec: str, options: TargetOptions) -> ImageInstall:
    """Return the install in `docker://NAME`, `docker-archive:`, `oci-archive:` or `oci:`."""
    name, folder = _split_folder(spec)
    if name.startswith("docker://"):
        from patcher.targets.image.registry import pull

        image = pull(name.removeprefix("docker://"), options.platform)
    else:
        from patcher.targets.image.archive import open_archive

        image = open_archive(name, options.platform)
    return find_install(image, folder, options)


def open_dockerfile(spec: str, options: TargetOptions) -> ImageInstall:
    """Return the install in the image that a Dockerfile's last stage starts from."""
    from patcher.targets.image.dockerfile import base_of
    from patcher.targets.image.registry import pull

    name, folder = _split_folder(spec)
    base = base_of(Path(os.path.expanduser(name)), options)
    try:
        return find_install(pull(base.image, base.platform or options.platform), folder, options)
    except CannotRun as error:
        raise CannotRun(f"{name}:{base.line}: {error}") from error


def _split_folder(spec: str) -> tuple[str, str]:
    """Return a name without its `#/FOLDER`, and that folder or an empty string."""
    name, has_folder, folder = spec.partition("#/")
    if not has_folder:
        return spec, ""
    return name, posixpath.normpath(f"/{folder}").rstrip("/")
