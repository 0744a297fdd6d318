// Redirects one loaded library's calls to another's functions, by changing their addresses in its global offset table.
//
// Unlike a preloaded symbol of the same name, that touches no other caller, and keeps the very function that the
// loader chose, however many copies of its library the process has.
#include "preload.h"
#include <link.h>
#include <sys/mman.h>

#ifdef __x86_64__
#define IS_TABLE_ENTRY(type) ((type) == R_X86_64_GLOB_DAT || (type) == R_X86_64_JUMP_SLOT)
#else
#define IS_TABLE_ENTRY(type) ((type) == R_AARCH64_GLOB_DAT || (type) == R_AARCH64_JUMP_SLOT)
#endif

struct request {
	const char *library;
	struct import *imports;
	size_t count;
};

// What the dynamic section says of a library's imports.
struct tables {
	const ElfW(Sym) *symbols;
	const char *names;
	// The first is for data and for -fno-plt, and the second for the procedure linkage table.
	struct {
		const ElfW(Rela) *entries;
		size_t bytes, without_symbols;
	} relocations[2];
};

static const ElfW(Phdr) *segment(const struct dl_phdr_info *library, unsigned type, const void *holding)
{
	for (const ElfW(Phdr) *each = library->dlpi_phdr; each < library->dlpi_phdr + library->dlpi_phnum; each++)
		if (each->p_type == type &&
		    (!holding || (uintptr_t)holding - library->dlpi_addr - each->p_vaddr < each->p_memsz))
			return each;
	return NULL;
}

static struct tables tables_of(const struct dl_phdr_info *library)
{
	struct tables tables = {0};
	const ElfW(Dyn) *entry = (void *)(library->dlpi_addr + segment(library, PT_DYNAMIC, NULL)->p_vaddr);
	for (; entry->d_tag != DT_NULL; entry++) {
		uintptr_t value = entry->d_un.d_val;
		// glibc has made addresses of these offsets, and musl has not.
		const void *address = (void *)(value < library->dlpi_addr ? value + library->dlpi_addr : value);
		switch (entry->d_tag) {
		case DT_SYMTAB: tables.symbols = address; break;
		case DT_STRTAB: tables.names = address; break;
		case DT_RELA: tables.relocations[0].entries = address; break;
		case DT_RELASZ: tables.relocations[0].bytes = value; break;
		case DT_RELACOUNT: tables.relocations[0].without_symbols = value; break;
		case DT_JMPREL: tables.relocations[1].entries = address; break;
		case DT_PLTRELSZ: tables.relocations[1].bytes = value; break;
		}
	}
	return tables;
}

// store allows for the part of the table that the loader has made read-only, which ends with a whole page.
static bool store(const struct dl_phdr_info *library, void **entry, void *function)
{
	uintptr_t page_bytes = getpagesize();
	void *page = (void *)((uintptr_t)entry & -page_bytes);
	bool is_protected = segment(library, PT_GNU_RELRO, (char *)page + page_bytes - 1);
	if (is_protected && mprotect(page, page_bytes, PROT_READ | PROT_WRITE))
		return false;
	__atomic_store_n(entry, function, __ATOMIC_RELEASE);
	if (is_protected)
		mprotect(page, page_bytes, PROT_READ);
	return true;
}

static void redirect_entry(const struct dl_phdr_info *library, void **entry, struct import *import)
{
	// An entry that points into its own library is bound lazily, or is of a copy that was linked in.
	if (!*entry || segment(library, PT_LOAD, *entry) || (*import->real && *import->real != *entry))
		return;
	*import->real = *entry;
	if (import->replacement && store(library, entry, import->replacement))
		import->is_redirected = true;
}

static int redirect_in(struct dl_phdr_info *library, size_t size, void *data)
{
	const struct request *request = data;
	if (!library->dlpi_name || strcmp(base_name(library->dlpi_name), request->library))
		return 0;
	struct tables tables = tables_of(library);
	for (size_t t = 0; t < COUNT(tables.relocations); t++) {
		size_t count = tables.relocations[t].bytes / sizeof(ElfW(Rela));
		for (size_t r = tables.relocations[t].without_symbols; r < count; r++) {
			const ElfW(Rela) *relocation = &tables.relocations[t].entries[r];
			if (!IS_TABLE_ENTRY(ELF64_R_TYPE(relocation->r_info)))
				continue;
			const char *name = tables.names + tables.symbols[ELF64_R_SYM(relocation->r_info)].st_name;
			for (size_t i = 0; i < request->count; i++)
				if (!strcmp(name, request->imports[i].name))
					redirect_entry(library, (void *)(library->dlpi_addr + relocation->r_offset),
						       &request->imports[i]);
		}
	}
	return 1;
}

void redirect_imports(const char *library, struct import *imports, size_t count)
{
	dl_iterate_phdr(redirect_in, &(struct request){library, imports, count});
}
