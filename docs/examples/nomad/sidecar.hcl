# gpuprof beside an unchanged task. As root under raw_exec it has eBPF, and sees the other tasks.
variable "gpuprof" { default = "/usr/local/bin/gpuprof" }
variable "command" { type = list(string) }
variable "user" { default = "nobody" }

job "train-with-sidecar" {
  type = "batch"

  group "trainer" {
    task "train" {
      driver = "raw_exec"
      user   = var.user

      config {
        command = var.command[0]
        args    = slice(var.command, 1, length(var.command))
      }

      resources {
        memory = 1024
      }
    }

    task "gpuprof" {
      driver = "raw_exec"
      # On a busy node, taking the probes off can outlast the default of 5 s.
      kill_timeout = "30s"

      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      config {
        command = var.gpuprof
        args    = ["nomad", "sidecar"]
      }
    }
  }
}
