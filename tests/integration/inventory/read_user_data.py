"""Run by the system's Python: what the real cloud-init makes of the user-data on stdin, on Debian."""

import json
import sys
from pathlib import Path

from cloudinit import distros, handlers, helpers, user_data, util
from cloudinit.distros import ug_util
from cloudinit.handlers import cloud_config, jinja_template

paths = helpers.Paths({"run_dir": sys.argv[1], "cloud_dir": sys.argv[1]})
for name in ("instance-data.json", "instance-data-sensitive.json"):
    Path(sys.argv[1], name).write_text('{"v1": {"distro": "debian"}}')
merger = cloud_config.CloudConfigPartHandler(paths)
renderer = jinja_template.JinjaTemplatePartHandler(paths, sub_handlers=[merger])
others = []


def take(_, filename, payload, headers):
    kind = headers["Content-Type"]
    handler = next((handler for handler in (merger, renderer) if kind in handler.list_types()), None)
    if handler:
        handler.handle_part(None, kind, filename, payload, None, headers)
    else:
        others.append([kind, filename, payload])


handlers.walk(user_data.UserDataProcessor(paths).process(sys.stdin.read()), take, None)
config = util.mergemanydict([merger.cloud_buf, util.read_conf("/etc/cloud/cloud.cfg")])
distro = distros.fetch("debian")("debian", config["system_info"], paths)
users, _ = ug_util.normalize_users_groups(json.loads(json.dumps(config)), distro)
default = ug_util.extract_default(users)[0]
print(json.dumps({"config": config, "users": users, "default": default, "others": others}))
