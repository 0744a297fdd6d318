// starter WAY PROGRAM starts the program in one of the C library's ways.
// With no arguments, it prints its environment, and "loaded" if it has the library.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef OWN_OPTIONS
const char *__asan_default_options(void) { return "detect_leaks=0"; }
#endif

static int show(void)
{
	for (char **variable = environ; *variable; variable++)
		puts(*variable);
	char line[4096];
	for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
		if (strstr(line, "gpuprof-hook.so"))
			return puts("loaded") < 0;
	return 0;
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return show();
	char *way = argv[1], *path = argv[2], *name = strrchr(path, '/') + 1;
	char *args[] = {name, NULL}, *env[] = {"GIVEN=1", NULL}, command[4096], line[4096];
	snprintf(command, sizeof command, "'%s' && echo \"it's $0\"; exit 3", path);
	pid_t pid = 0;
	int status = 1 << 8;
#define WAY(word) if (strcmp(way, word) == 0)
	WAY("execve") execve(path, args, env);
	WAY("execv") execv(path, args);
	WAY("execvp") execvp(name, args);
	WAY("execvpe") execvpe(name, args, env);
	WAY("execl") execl(path, name, NULL);
	WAY("execlp") execlp(name, name, NULL);
	WAY("execle") execle(path, name, NULL, env);
	WAY("fexecve") fexecve(open(path, O_RDONLY | O_CLOEXEC), args, env);
	WAY("posix_spawn") posix_spawn(&pid, path, NULL, NULL, args, env);
	WAY("posix_spawnp") posix_spawnp(&pid, name, NULL, NULL, args, environ);
	WAY("no program") printf("%d\n", posix_spawn(&pid, path, NULL, NULL, args, env));
	WAY("title") return environ[0] != argv[argc - 1] + strlen(argv[argc - 1]) + 1;
	WAY("vfork") if ((pid = vfork()) == 0) _exit(execv(path, args));
	WAY("clearenv") clearenv(), execv(path, args);
	WAY("missing") execvp("no such program", args), perror(way);
	WAY("system") status = system(command);
	WAY("popen") {
		FILE *pipe = popen(command, "r");
		while (fgets(line, sizeof line, pipe))
			fputs(line, stdout);
		status = pclose(pipe);
	}
	if (pid)
		waitpid(pid, &status, 0);
	return WEXITSTATUS(status);
}
