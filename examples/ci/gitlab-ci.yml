---
# For a runner that reaches the hypervisors, and has Kiln and age installed.
# ANSIBLE_VAULT_PASSWORD_FILE is a CI variable of the type File.
preview:
  script: ./job preview
  rules: [{if: $CI_PIPELINE_SOURCE == "merge_request_event"}]

apply:
  script: ./job apply
  resource_group: cluster
  rules: [{if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH}]

backup:
  script: ./job backup
  resource_group: cluster
  rules: [{if: $CI_PIPELINE_SOURCE == "schedule"}]

drift:
  script: ./job drift
  resource_group: cluster
  rules: [{if: $CI_PIPELINE_SOURCE == "schedule"}]
  artifacts: {when: always, paths: [status.json]}
