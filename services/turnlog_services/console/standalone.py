"""A conversation as one file, to attach to a ticket. It has no script and loads nothing."""

import base64
import hashlib

from markupsafe import Markup

from turnlog.core.view import View
from turnlog_services.console.rendering import ASSETS, document
from turnlog_services.console.scene import Scene
from turnlog_services.console.transcript import Transcript, title


def page(view: View) -> str:
    style = ASSETS["console.css"]
    return str(
        document(
            "standalone.html",
            view=view,
            title=title(view),
            style=Markup(style.decode()),
            style_hash=base64.b64encode(hashlib.sha256(style).digest()).decode(),
            transcript=Transcript(view, Scene(view.id)).html(),
        )
    )
