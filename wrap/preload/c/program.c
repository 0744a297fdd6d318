// Looks at a program before it starts, to see whether the library would disturb it.
#include "preload.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>

extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));

// The kernel follows so many #! lines, and reads so much of each.
enum { MAX_INTERPRETERS = 4, LINE_BYTES = 256, MAX_SEGMENTS = 32 };

// A program that is linked to AddressSanitizer exits unless that is its first library. This tells it not to, for
// where nothing could look at the program first, as when Slurm starts it.
EXPORTED const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}

static bool read_at(int file, void *into, size_t size, size_t offset)
{
	return syscall(SYS_pread64, file, into, size, offset) > 0;
}

static const Elf64_Phdr *find_segment(const Elf64_Phdr *segments, size_t count, Elf64_Word type)
{
	for (size_t i = 0; i < count; i++)
		if (segments[i].p_type == type)
			return &segments[i];
	return NULL;
}

static bool needs_sanitizer_first(int file, const Elf64_Phdr segments[MAX_SEGMENTS])
{
	const Elf64_Phdr *dynamic = find_segment(segments, MAX_SEGMENTS, PT_DYNAMIC);
	Elf64_Dyn entries[64] = {0};
	if (!dynamic || !read_at(file, entries, sizeof entries, dynamic->p_offset))
		return false;
	size_t strings = 0, first_needed = 0;
	for (size_t i = 0; i < COUNT(entries) && entries[i].d_tag != DT_NULL; i++) {
		if (entries[i].d_tag == DT_STRTAB)
			strings = entries[i].d_un.d_ptr;
		if (entries[i].d_tag == DT_NEEDED && !first_needed)
			first_needed = entries[i].d_un.d_val;
	}
	char name[24] = {0};
	for (const Elf64_Phdr *s = segments; s < segments + MAX_SEGMENTS; s++)
		if (s->p_type == PT_LOAD && strings - s->p_vaddr < s->p_filesz)
			read_at(file, name, sizeof name - 1, strings - s->p_vaddr + s->p_offset + first_needed);
	return starts_with(name, "libasan.") || starts_with(name, "libclang_rt.asan");
}

static bool can_preload_elf(int file, const Elf64_Ehdr *header, char *const *argv)
{
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != __ehdr_start.e_machine)
		return false;
	Elf64_Phdr segments[MAX_SEGMENTS] = {0};
	size_t count = header->e_phnum < MAX_SEGMENTS ? header->e_phnum : MAX_SEGMENTS;
	read_at(file, segments, count * sizeof *segments, header->e_phoff);
	// A static program loads nothing, and passes the variable on wherever it goes.
	if (!find_segment(segments, count, PT_INTERP))
		return !makes_containers(argv);
	return !needs_sanitizer_first(file, segments);
}

// can_preload takes what execveat does. What cannot be read is taken for an ordinary program.
bool can_preload(int directory, const char *path, char *const *argv)
{
	union {
		Elf64_Ehdr elf;
		char line[LINE_BYTES + 1];
	} start;
	for (int depth = 0; path && depth <= MAX_INTERPRETERS; depth++, directory = AT_FDCWD) {
		// Opening a pipe or a device could disturb it.
		struct stat status;
		if (syscall(SYS_newfstatat, directory, path, &status, AT_EMPTY_PATH) != 0 || !S_ISREG(status.st_mode))
			return true;
		bool is_named = *path;
		int file = is_named ? syscall(SYS_openat, directory, path, O_RDONLY | O_CLOEXEC) : directory;
		memset(&start, 0, sizeof start);
		read_at(file, &start, LINE_BYTES, 0);
		bool can = !starts_with(start.line, ELFMAG) || can_preload_elf(file, &start.elf, argv);
		if (is_named && file >= 0)
			syscall(SYS_close, file);
		if (!starts_with(start.line, "#!"))
			return can;
		char *interpreter = start.line + 2 + strspn(start.line + 2, " \t");
		interpreter[strcspn(interpreter, " \t\n")] = 0;
		path = interpreter;
	}
	return true;
}

// search_path finds the file that execvp will run.
bool search_path(const char *name, char *path, size_t size)
{
	char **variable = find_variable(environ, "PATH=");
	const char *directory = strchr(name, '/') ? "" : variable ? *variable + strlen("PATH=") : "/bin:/usr/bin";
	for (size_t length;; directory += length + 1) {
		length = strcspn(directory, ":");
		if (length + 1 + strlen(name) < size) {
			memcpy(path, directory, length);
			strcpy(path + length, length ? "/" : "");
			strcat(path, name);
			if (syscall(SYS_faccessat, AT_FDCWD, path, X_OK) == 0)
				return true;
		}
		if (!directory[length])
			return false;
	}
}

// is_go_program looks for the note in which Go's linker puts its build id, in this process.
bool is_go_program(void)
{
	const Elf64_Phdr *segments = (void *)getauxval(AT_PHDR);
	size_t count = getauxval(AT_PHNUM);
	const Elf64_Phdr *self = find_segment(segments, count, PT_PHDR);
	for (size_t i = 0; self && i < count; i++) {
		const char *notes = (const char *)segments - self->p_vaddr + segments[i].p_vaddr;
		if (segments[i].p_type == PT_NOTE && memmem(notes, segments[i].p_filesz, "\4\0\0\0Go\0", 8))
			return true;
	}
	return false;
}
