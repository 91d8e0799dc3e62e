"""Folders as people download them."""

import io
import tarfile
import zipfile


def packed(folder, archive):
    """A zip or a tar, by `archive`'s extension, that unpacks to `folder`."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
            for path in sorted(folder.rglob("*"), reverse=True):
                file.write(path, path.relative_to(folder.parent))
    else:
        with tarfile.open(archive, "w" if archive.suffix == ".tar" else "w:gz") as file:
            file.add(folder, folder.name)
    return archive


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as file:
        for name, member in files.items():
            file.writestr(name, member)
    return content.getvalue()
