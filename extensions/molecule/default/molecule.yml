---
# Two emulated guests on a private libvirt, built by the real playbook. Run `molecule test` as root, from the top.
prerun: false  # or Molecule installs a copy of the collection
ansible:
  cfg:
    defaults:
      host_key_checking: true
      display_skipped_hosts: false
      callback_result_format: yaml
    ssh_connection:
      pipelining: true
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
    PATH: ${MOLECULE_SCENARIO_DIRECTORY}/bin:${PATH}
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/inventory
scenario:
  test_sequence: [converge, idempotence, verify, destroy]
