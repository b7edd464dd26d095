"""Every route of the API, with the minimum role that may call it."""

from surtitle.formats.subtitles import ExportOptions
from surtitle.gateway.api import (
    admin,
    analytics,
    coaching,
    glossaries,
    meetings,
    minutes,
    subtitles,
    tokens,
    transcripts,
)
from surtitle.gateway.api.route import MediaType, Method, Route
from surtitle.gateway.api.settings_schema import MeetingSettings, TrackSettings
from surtitle.gateway.ingest import jitsi, livekit, text, whip
from surtitle.gateway.ingest.admission import TrackOptions
from surtitle.gateway.ingest.deepgram import listen
from surtitle.gateway.ingest.deepgram.options import ListenOptions
from surtitle.schemas.coaching import Minutes, PersonSettings
from surtitle.schemas.events import LoadReport, Meeting, Track
from surtitle.schemas.glossary import Glossary

MEETING_PATH = "/v1/meetings/{meeting}"

MEETING_ROUTES = (
    Route(
        Method.POST,
        "/v1/meetings",
        "service",
        meetings.create_meeting,
        body_type=MeetingSettings,
        response_type=tokens.Invitation,
    ),
    Route(Method.GET, MEETING_PATH, "viewer", meetings.get_meeting, response_type=Meeting),
    Route(
        Method.PUT,
        MEETING_PATH,
        "host",
        meetings.replace_meeting,
        body_type=MeetingSettings,
        response_type=Meeting,
    ),
    Route(
        Method.POST,
        MEETING_PATH + "/tokens",
        "host",
        tokens.create_invitation,
        body_type=tokens.InvitationRequest,
        response_type=tokens.Invitation,
    ),
    Route(
        Method.POST,
        MEETING_PATH + "/join",
        "viewer",
        tokens.join_meeting,
        body_type=tokens.JoinRequest,
        response_type=tokens.JoinResponse,
    ),
    Route(
        Method.PUT,
        MEETING_PATH + "/tracks/{track}",
        "host",
        meetings.replace_track,
        body_type=TrackSettings,
        response_type=Track,
    ),
    Route(Method.DELETE, MEETING_PATH + "/tracks/{track}", "host", meetings.delete_track),
)

GLOSSARY_ROUTES = (
    Route(
        Method.PUT,
        MEETING_PATH + "/glossary",
        "host",
        glossaries.replace_glossary,
        body_type=MediaType.ANY,
        response_type=glossaries.GlossarySummary,
    ),
    Route(
        Method.GET,
        MEETING_PATH + "/glossary",
        "host",
        glossaries.get_glossary,
        response_type=Glossary,
    ),
    Route(Method.DELETE, MEETING_PATH + "/glossary", "host", glossaries.delete_glossary),
    Route(
        Method.PUT,
        "/v1/glossary",
        "service",
        glossaries.replace_glossary,
        body_type=MediaType.ANY,
        response_type=glossaries.GlossarySummary,
    ),
    Route(Method.GET, "/v1/glossary", "service", glossaries.get_glossary, response_type=Glossary),
    Route(Method.DELETE, "/v1/glossary", "service", glossaries.delete_glossary),
)

INGEST_ROUTES = (
    Route(Method.WEBSOCKET, "/v1/listen", "speaker", listen.ingest_audio, query_type=ListenOptions),
    Route(
        Method.WEBSOCKET,
        "/v1/jitsi",
        "host",
        jitsi.ingest_conference,
        query_type=jitsi.JitsiOptions,
    ),
    Route(
        Method.WEBSOCKET,
        MEETING_PATH + "/livekit",
        "speaker",
        livekit.ingest_track_egress,
        query_type=livekit.LiveKitOptions,
    ),
    Route(
        Method.WEBSOCKET,
        MEETING_PATH + "/text",
        "speaker",
        text.ingest_text,
        query_type=TrackOptions,
    ),
    Route(
        Method.POST,
        MEETING_PATH + "/whip",
        "speaker",
        whip.create_session,
        query_type=TrackOptions,
        body_type=MediaType.SDP,
        response_type=MediaType.SDP,
    ),
    Route(Method.DELETE, MEETING_PATH + "/whip/{session}", "speaker", whip.delete_session),
)

TRANSCRIPT_ROUTES = (
    Route(
        Method.WEBSOCKET,
        MEETING_PATH + "/subtitles",
        "viewer",
        subtitles.stream_subtitles,
        query_type=subtitles.SubtitlesQuery,
    ),
    Route(
        Method.GET,
        MEETING_PATH + "/history",
        "viewer",
        subtitles.get_history,
        query_type=subtitles.HistoryQuery,
        response_type=MediaType.JSON,
    ),
    Route(
        Method.GET,
        MEETING_PATH + "/transcript",
        "viewer",
        transcripts.export_transcript,
        query_type=ExportOptions,
        response_type=MediaType.ANY,
    ),
    Route(
        Method.POST,
        MEETING_PATH + "/corrections",
        "speaker",
        transcripts.correct_line,
        body_type=transcripts.CorrectionRequest,
    ),
)

COACHING_ROUTES = (
    Route(Method.WEBSOCKET, MEETING_PATH + "/hints", "speaker", coaching.stream_hints),
    Route(
        Method.POST,
        MEETING_PATH + "/ratings",
        "speaker",
        coaching.rate_hint,
        body_type=coaching.RatingRequest,
    ),
    Route(
        Method.GET,
        MEETING_PATH + "/me",
        "speaker",
        coaching.get_person_settings,
        response_type=PersonSettings,
    ),
    Route(
        Method.PUT,
        MEETING_PATH + "/me",
        "speaker",
        coaching.update_person_settings,
        body_type=coaching.PersonSettingsUpdate,
        response_type=PersonSettings,
    ),
    Route(
        Method.GET,
        MEETING_PATH + "/report",
        "speaker",
        coaching.get_report,
        response_type=MediaType.JSON,
    ),
)

MINUTES_ROUTES = (
    Route(
        Method.GET,
        MEETING_PATH + "/minutes",
        "viewer",
        minutes.get_minutes,
        query_type=minutes.MinutesQuery,
        response_type=Minutes,
    ),
    Route(
        Method.POST,
        MEETING_PATH + "/minutes",
        "host",
        minutes.generate_minutes,
        response_type=Minutes,
    ),
    Route(
        Method.PUT,
        MEETING_PATH + "/minutes",
        "host",
        minutes.edit_minutes,
        body_type=minutes.MinutesEditRequest,
        response_type=Minutes,
    ),
)

ANALYTICS_ROUTES = (
    Route(
        Method.GET,
        MEETING_PATH + "/review",
        "host",
        analytics.get_review_queue,
        response_type=MediaType.JSON,
    ),
    Route(
        Method.GET,
        "/v1/review",
        "service",
        analytics.get_review_queue,
        response_type=MediaType.JSON,
    ),
    Route(
        Method.GET,
        "/v1/dashboard",
        "service",
        analytics.get_dashboard,
        query_type=analytics.DashboardQuery,
        response_type=MediaType.JSON,
    ),
)

ADMIN_ROUTES = (
    Route(
        Method.GET, "/v1/load", "operator", admin.get_load_reports, response_type=list[LoadReport]
    ),
    Route(
        Method.PUT,
        "/v1/load/{stage}/pin",
        "operator",
        admin.pin_load_level,
        query_type=admin.PinQuery,
    ),
)

ROUTES = (
    *MEETING_ROUTES,
    *GLOSSARY_ROUTES,
    *INGEST_ROUTES,
    *TRANSCRIPT_ROUTES,
    *COACHING_ROUTES,
    *MINUTES_ROUTES,
    *ANALYTICS_ROUTES,
    *ADMIN_ROUTES,
)
