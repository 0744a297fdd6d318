# gpuprof inside the task. It needs no privilege, and prints its report to the task's standard error.
variable "gpuprof" { default = "/usr/local/bin/gpuprof" }
variable "command" { type = list(string) }
variable "user" { default = "nobody" }

job "train" {
  type = "batch"

  group "trainer" {
    task "train" {
      driver = "raw_exec"
      user   = var.user

      config {
        command = var.gpuprof
        args    = concat(["run", "-o", "${NOMAD_ALLOC_DIR}/data/gpuprof", "--"], var.command)
      }

      resources {
        memory = 1024
      }
    }
  }
}
