# Grafana's dashboard. The chart fills in the labels of this install's servers, and makes JSON of it.
title: Stockade INSTALL
schemaVersion: 39
time: {from: now-6h, to: now}
templating: {list: [{name: source, label: Source, type: datasource, query: prometheus}]}
panels:
  - title: Sandboxes
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 0, "y": 0, w: 12, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets: [{refId: A, expr: 'sum by (state) (stockade_sandboxes{OURS})', legendFormat: '{{state}}'}]
  - title: Records
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 12, "y": 0, w: 12, h: 8}
    fieldConfig: {defaults: {unit: ops}}
    targets: [{refId: A, expr: 'sum by (kind, verdict) (rate(stockade_records_total{OURS}[5m]))', legendFormat: '{{kind}} {{verdict}}'}]
  - title: Gateways that each server has
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 0, "y": 8, w: 12, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets: [{refId: A, expr: 'stockade_workers{OURS}', legendFormat: '{{pod}}'}]
  - title: Records that wait for export
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 12, "y": 8, w: 12, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets: [{refId: A, expr: 'max by (destination) (stockade_export_waiting{OURS})', legendFormat: '{{destination}}'}]
  - title: Memory of the servers
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 0, "y": 16, w: 12, h: 8}
    fieldConfig: {defaults: {unit: bytes}}
    targets: [{refId: A, expr: 'process_resident_memory_bytes{OURS}', legendFormat: '{{pod}}'}]
  - title: Cores of the servers
    type: timeseries
    datasource: {type: prometheus, uid: $source}
    gridPos: {x: 12, "y": 16, w: 12, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets: [{refId: A, expr: 'rate(process_cpu_seconds_total{OURS}[5m])', legendFormat: '{{pod}}'}]
