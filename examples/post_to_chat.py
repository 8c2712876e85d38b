"""Posts a finding to a chat's incoming webhook, such as Slack's or Mattermost's.

export CHAT_WEBHOOK=https://chat.example.com/hooks/...
gatherd run -n 8 --on-finding "python examples/post_to_chat.py" -- python train.py
"""

import html
import json
import os
import sys
import urllib.request

finding = json.load(sys.stdin)
story = f"{finding['dir']}, attempt {finding['attempt']}: {finding['text']}"
# The job's text must stay text: in a code block it mentions nobody and links nowhere.
inert = html.escape(story.replace("`", "'"), quote=False)
verb = "withdrew" if finding.get("withdrawn") else "found"
request = urllib.request.Request(
    os.environ["CHAT_WEBHOOK"],
    json.dumps({"text": f"gatherd {verb}: {finding['kind']}\n```\n{inert}\n```"}).encode(),
    {"Content-Type": "application/json"},
)
urllib.request.urlopen(request, timeout=10).close()
