# Prometheus's rules. The chart fills in the labels of this install's servers.
groups:
  - name: stockade
    rules:
      - alert: StockadeIsDown
        expr: absent(up{OURS} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No server answers, so no sandbox has egress. Check the servers' logs and the database."}
      - alert: StockadeHasNoGateway
        expr: stockade_workers{OURS} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A server has no gateway, so its sandboxes have no egress. Check the gateways' pods."}
      - alert: StockadeCannotRecord
        expr: stockade_audit_failing{OURS} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Records cannot be written, so calls are refused. Check the database and its disk."}
      - alert: StockadeIsHalted
        expr: max(stockade_halted{OURS}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A halt is in force. `stockade resume` ends it."}
      - alert: StockadeExportIsBehind
        expr: min_over_time(stockade_export_waiting{OURS}[15m]) > 1000
        labels: {severity: warning}
        annotations: {summary: "Records have been waiting for their export. Check the collector."}
      - alert: StockadeExportLosesRecords
        expr: increase(stockade_export_rejected_total{OURS}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The collector has rejected records for good. They are still in the trail."}
      - alert: StockadeCertificateExpires
        expr: max by (certificate) (stockade_certificate_expiring{OURS}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A certificate ends soon, or has ended. `stockade server status` says when. Renew it."}
