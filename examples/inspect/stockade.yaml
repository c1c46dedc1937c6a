# Inspect finds this file beside the task. It is a profile: any option of `stockade sandbox create` can stand here.
image: host
allow: [api.example.com]
memory: 512Mi
pids: 128
