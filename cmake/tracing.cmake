# What rateio_telemetry needs to export traces.
