stage: dev
workers: 1
