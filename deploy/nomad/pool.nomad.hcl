# Replicas of `rateio serve`, each with a whole card, since Nomad has no fractions.
#   nomad job run -var image=REGISTRY/rateio:0.1.0 deploy/nomad/pool.nomad.hcl

variable "driver" {
  description = "docker, or raw_exec to run a program that is on the clients"
  default     = "docker"
  validation {
    condition     = contains(["docker", "raw_exec"], var.driver)
    error_message = "The driver must be docker or raw_exec."
  }
}

variable "image" {
  description = "For docker: built from deploy/Dockerfile"
  default     = "rateio:0.1.0"
}

variable "binary" {
  description = "For raw_exec"
  default     = "/usr/local/bin/rateio"
}

variable "models" {
  description = "A Triton repository: for docker a host volume's name, and for raw_exec a folder. Empty for none"
  default     = "models"
}

variable "config" {
  description = "rateio.yaml in block style, without state and listen. It is a template, so it may read Nomad's variables"
  default     = ""
}

variable "state_volume" {
  description = "For docker: the host volume NAME[INDEX] keeps each replica's ledger. Empty for its sticky disk"
  default     = ""
}

variable "replicas" {
  type    = number
  default = 2
}

variable "cards" {
  description = "For each replica, from the NVIDIA device plugin. With 0 it serves on the CPU"
  type        = number
  default     = 1
}

variable "cpu" {
  description = "In MHz"
  type        = number
  default     = 2000
}

variable "memory" {
  description = "In MiB"
  type        = number
  default     = 4096
}

variable "drain_delay" {
  description = "How long a replica goes on serving once it has left the catalog"
  default     = "10s"
}

locals {
  is_docker = var.driver == "docker"
  # By where they are mounted.
  volumes = {
    for place, source in { models = var.models, state = var.state_volume } :
    place => source if local.is_docker && source != ""
  }
  # A container has an address of its own.
  address = local.is_docker ? "0.0.0.0" : "${NOMAD_IP_http}"
  args = concat(
    ["serve", "--config=${NOMAD_SECRETS_DIR}/rateio.yaml", "--watch", "--drain-delay=${var.drain_delay}"],
    [for name in ["http", "grpc", "metrics"] : "--${name}-address=${local.address}"],
    ["--http-port=${NOMAD_PORT_http}", "--grpc-port=${NOMAD_PORT_grpc}", "--metrics-port=${NOMAD_PORT_metrics}"],
    var.models == "" ? [] : ["--model-repository=${local.is_docker ? "/models" : var.models}"],
  )
  state = contains(keys(local.volumes), "state") ? "/state" : "{{ env \"NOMAD_ALLOC_DIR\" }}/data"
}

job "rateio" {
  type = "service"

  update {
    max_parallel      = 1
    min_healthy_time  = "5s"
    healthy_deadline  = "15m"
    progress_deadline = "20m"
    auto_revert       = true
  }

  group "pool" {
    count = var.replicas

    network {
      port "http" {}
      port "grpc" {}
      port "metrics" {}
    }

    ephemeral_disk {
      sticky  = true
      migrate = true
      size    = 1024
    }

    dynamic "volume" {
      for_each = local.volumes
      labels   = [volume.key]
      content {
        type      = "host"
        source    = volume.value
        read_only = volume.key == "models"
        per_alloc = volume.key == "state"
      }
    }

    dynamic "service" {
      for_each = ["http", "grpc", "metrics"]
      content {
        name     = "rateio-${service.value}"
        port     = service.value
        provider = "nomad"
        check {
          type     = "http"
          port     = "http"
          path     = "/v2/health/ready"
          interval = "2s"
          timeout  = "2s"
        }
      }
    }

    task "serve" {
      driver       = var.driver
      kill_signal  = "SIGTERM"
      # Clients allow 30s unless their max_kill_timeout is raised.
      kill_timeout = "2m"

      dynamic "config" {
        for_each = local.is_docker ? [1] : []
        content {
          image = var.image
          args  = local.args
          ports = ["http", "grpc", "metrics"]
        }
      }

      dynamic "config" {
        for_each = local.is_docker ? [] : [1]
        content {
          command = var.binary
          args    = local.args
        }
      }

      dynamic "volume_mount" {
        for_each = local.volumes
        content {
          volume      = volume_mount.key
          destination = "/${volume_mount.key}"
        }
      }

      # The server watches the file, so a changed variable restarts nothing.
      template {
        destination = "${NOMAD_SECRETS_DIR}/rateio.yaml"
        data        = "state: ${local.state}\n${var.config}\n"
        change_mode = "noop"
      }

      resources {
        cpu    = var.cpu
        memory = var.memory
        dynamic "device" {
          for_each = var.cards > 0 ? [var.cards] : []
          labels   = ["nvidia/gpu"]
          content {
            count = device.value
          }
        }
      }
    }
  }
}
