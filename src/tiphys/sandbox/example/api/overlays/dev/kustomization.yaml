resources:
  - ../../base
configMapGenerator:
  - name: api
    behavior: merge
    literals: [LOG_LEVEL=debug]
