"""Open an image by any of its names: in a registry or in an archive."""

import posixpath

from patcher.targets.image.install import ImageInstall, doubts_of_start, find_install
from patcher.targets.image.manifest import Image
from patcher.targets.image.overlay import Overlay
from patcher.targets.target import TargetOptions

_ARCHIVE_FORMS = ("docker-archive:", "oci-archive:", "oci:")


def open_image(spec: str, options: TargetOptions) -> ImageInstall:
    """Return the install in `docker://NAME`, `docker-archive:`, `oci-archive:` or `oci:`."""
    name, folder = split_folder(spec)
    image = image_named(name, options.platform)
    overlay = Overlay.of(image)
    install = find_install(overlay, image.process, image.location, folder, options)
    install.found_doubts += doubts_of_start(overlay, image.process, install.main)
    return install


def image_named(name: str, platform: str | None) -> Image:
    """Return an image in an archive, if its name has such a form, and else in a registry."""
    if name.startswith(_ARCHIVE_FORMS):
        from patcher.targets.image.archive import open_archive

        return open_archive(name, platform)
    from patcher.targets.image.registry import pull

    return pull(name.removeprefix("docker://"), platform)


def split_folder(spec: str) -> tuple[str, str]:
    """Return a name without its `#/FOLDER`, and that folder or an empty string."""
    name, has_folder, folder = spec.partition("#/")
    if not has_folder:
        return spec, ""
    return name, posixpath.normpath(f"/{folder}").rstrip("/")
