# Scored client scenarios that are expected to fail, each with its reason. There are none.
client: []
# The same for server scenarios through the hub, as CLIENT_VERSION/SERVER_VERSION/SCENARIO.
server:
  # It wants the question under the key `user_name`. An older server's request has no key, so the hub makes one up.
  - 2026-07-28/2025-11-25/input-required-result-basic-elicitation
  # It answers under that key before anything was asked, which no question of an older server can be matched to.
  - 2026-07-28/2025-11-25/input-required-result-ignore-extra-params
