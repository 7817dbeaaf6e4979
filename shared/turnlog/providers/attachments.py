"""A file in each provider's form."""

from turnlog.core import files
from turnlog.core.events import File
from turnlog.providers.values import Json

_PDF = "application/pdf"


def _name(file: File) -> str:
    # OpenAI insists on a name, and reads the type from its ending.
    return file.name if file.name and file.name.lower().endswith(".pdf") else "document.pdf"


def for_anthropic(file: File) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": files.base64(file)}
    return {"type": "document" if file.media_type == _PDF else "image", "source": source}


def for_responses(file: File) -> Json:
    if file.media_type == _PDF:
        return {"type": "input_file", "filename": _name(file), "file_data": files.data_url(file)}
    return {"type": "input_image", "image_url": files.data_url(file), "detail": "auto"}


def for_chat(file: File) -> Json:
    if file.media_type == _PDF:
        return {
            "type": "file",
            "file": {"filename": _name(file), "file_data": files.data_url(file)},
        }
    return {"type": "image_url", "image_url": {"url": files.data_url(file)}}
