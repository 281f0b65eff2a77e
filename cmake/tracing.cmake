# What rateio_telemetry needs to export traces. The gRPC exporter would bring in libgrpc, which
# every worker process would then load.
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS exporters_otlp_http)
target_link_libraries(rateio_telemetry
  PUBLIC rateio_config
  PRIVATE opentelemetry-cpp::otlp_http_exporter opentelemetry-cpp::resources)
