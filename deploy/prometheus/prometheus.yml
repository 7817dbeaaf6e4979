rule_files: [alerts.yml]
scrape_configs:
  - job_name: turnlog
    scrape_interval: 15s
    static_configs:
      # Every process: each counts only what it did itself.
      - targets: ["127.0.0.1:8000"]
