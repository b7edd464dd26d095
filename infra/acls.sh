#!/bin/sh
# Grants least-privilege ACLs to Surtitle's three Kafka principals: service, producer and viewer.
#
#   KAFKA_ACLS="kafka-acls.sh --bootstrap-server HOST:PORT --command-config admin.properties" infra/acls.sh
set -eu
topic_prefix=${SURTITLE_TOPIC_PREFIX:-surtitle.}

# Usage: grant_access USER KAFKA_ACLS_OPTION...
grant_access() {
    user=$1
    shift
    $KAFKA_ACLS --add --allow-principal "User:$user" "$@"
}

# The stages and the gateway have full access to all topics and groups with the prefix.
grant_access "${SERVICE_USER:-surtitle}" --operation All \
    --topic "$topic_prefix" --group "$topic_prefix" --resource-pattern-type prefixed

# A meeting service writes its users' audio and settings, and reads track rejections from status.
grant_access "${PRODUCER_USER:-producer}" --operation Write \
    --topic "${topic_prefix}audio" --topic "${topic_prefix}settings" \
    --topic "${topic_prefix}glossaries" --topic "${topic_prefix}people" \
    --topic "${topic_prefix}corrections" --topic "${topic_prefix}ratings"
grant_access "${PRODUCER_USER:-producer}" --operation Read \
    --topic "${topic_prefix}status" --group "${topic_prefix}reader"

# A viewer reads subtitles and status. It has no access to other topics, such as private feedback.
grant_access "${VIEWER_USER:-viewer}" --operation Read \
    --topic "${topic_prefix}subtitles" --topic "${topic_prefix}status" \
    --group "${topic_prefix}reader"
