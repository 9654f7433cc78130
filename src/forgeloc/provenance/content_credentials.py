"""Validates C2PA Content Credentials, without network access."""

import io
import json
import re
from typing import Any

from forgeloc.provenance.declarations import add_software, add_source_type
from forgeloc.provenance.findings import ProvenanceReport
from forgeloc.provenance.image_file import ImageFile

OFFLINE_SETTINGS = {
    "verify": {"remote_manifest_fetch": False, "ocsp_fetch": False},
    # Identity assertions can name a did:web document, which validation would download.
    "core": {"decode_identity_assertions": False, "allowed_network_hosts": []},
}
# The type and the start of the UUID of the JUMBF description box of a manifest store.
_MANIFEST_STORE_PATTERN = re.compile(b"jumdc2pa")
_MAX_MANIFEST_COUNT = 20
_MAX_ACTION_COUNT = 50
_TEXTS_BY_STATE = {
    "Trusted": "The Content Credentials match the file, and their signer is trusted.",
    "Valid": "The Content Credentials match the file; the signer's identity was not verified.",
}
_INVALID_TEXT = "The Content Credentials are invalid: the file or its manifest may be altered."


def _add_actions(manifest: dict[str, Any], source: str, report: ProvenanceReport) -> None:
    actions = [
        action
        for assertion in manifest.get("assertions", [])
        if assertion["label"].startswith("c2pa.actions")
        for action in assertion["data"].get("actions", [])
    ]
    for source_type in dict.fromkeys(action.get("digitalSourceType") for action in actions):
        if source_type:
            add_source_type(report, f"{source} digitalSourceType", source_type)
    for action in actions[:_MAX_ACTION_COUNT]:
        agent = action.get("softwareAgent")
        agent_name = agent.get("name") if isinstance(agent, dict) else agent
        quote = ", ".join(filter(None, (action["action"], agent_name, action.get("when"))))
        text = "The Content Credentials record an action."
        report.add_finding("c2pa_action", text, f"{source} actions", quote)


def _add_active_manifest(manifest: dict[str, Any], report: ProvenanceReport) -> None:
    signature = manifest.get("signature_info", {})
    if signer := ", ".join(filter(None, map(signature.get, ("common_name", "issuer", "time")))):
        text = "The Content Credentials name their signer."
        report.add_finding("c2pa_signer", text, "C2PA signature", signer)
    generators = [generator.get("name") for generator in manifest.get("claim_generator_info", [])]
    for name in filter(None, generators or [manifest.get("claim_generator")]):
        add_software(report, "C2PA claim generator", name)
    _add_actions(manifest, "C2PA", report)


def read_content_credentials(file: ImageFile, report: ProvenanceReport) -> None:
    """Report the validation state, signer, actions and source types of an embedded manifest."""
    if not _MANIFEST_STORE_PATTERN.search(file.data):
        return
    import c2pa  # type: ignore[import-untyped]  # loads a large native library

    with (
        c2pa.Context.from_dict(OFFLINE_SETTINGS) as context,
        c2pa.Reader(None, io.BytesIO(file.data), context=context) as reader,
    ):
        store = json.loads(reader.json())
    state = store.get("validation_state", "Invalid")
    codes = dict.fromkeys(status["code"] for status in store.get("validation_status", []))
    report.add_finding(
        "c2pa_validation",
        _TEXTS_BY_STATE.get(state, _INVALID_TEXT),
        "C2PA validation",
        ", ".join([state, *codes]),
        is_warning=state not in _TEXTS_BY_STATE,
    )
    manifests = store["manifests"]
    _add_active_manifest(manifests.pop(store["active_manifest"]), report)
    for manifest in list(manifests.values())[:_MAX_MANIFEST_COUNT]:
        _add_actions(manifest, "C2PA ingredient", report)
