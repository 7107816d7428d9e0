// libnccl carries its own copy of the CUDA runtime, so the loader cannot substitute ours. But it
// keeps its symbol table: in this process's memory, each of those functions is made to jump to its
// stand-in. The jumps are x86-64 code.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu.h"

struct libnccl libnccl;

// Calls a function with whatever the caller passed.
typedef struct __attribute__((packed)) {
  uint8_t jump_through_next_word[6];
  void *target;
} jump_t;

// Calls a function with another first argument.
typedef struct __attribute__((packed)) {
  uint8_t load_first_argument[2];
  const char *argument;
  jump_t jump;
} call_t;

static jump_t jump_to(void *target) { return (jump_t){{0xff, 0x25}, target}; }

static void overwrite(void *code, const void *replacement, size_t size) {
  char *page = (char *)((uintptr_t)code & -(uintptr_t)getpagesize());
  size_t span = (char *)code + size - page;
  INSIST(!mprotect(page, span, PROT_READ | PROT_WRITE), "mprotect: %m");
  memcpy(code, replacement, size);
  INSIST(!mprotect(page, span, PROT_READ | PROT_EXEC), "mprotect: %m");
}

static void report_missing(const char *name) { INSIST(false, "NCCL called %s, which has no stand-in", name); }

static void redirect(void *function, const char *name) {
  void *stand_in = dlsym(RTLD_DEFAULT, name);
  jump_t jump = jump_to(stand_in);
  call_t complaint = {{0x48, 0xbf}, name, jump_to(report_missing)};
  if (stand_in) overwrite(function, &jump, sizeof jump);
  else overwrite(function, &complaint, sizeof complaint);
}

// A name with a dot is a fragment that the compiler split off.
static bool is_runtime_function(const Elf64_Sym *symbol, const char *name) {
  return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_size >= sizeof(call_t) && !strncmp(name, "cuda", 4) &&
         !strchr(name, '.');
}

static void visit_symbol(const Elf64_Sym *symbol, const char *name, void *address) {
  if (!strcmp(name, "ncclDevFuncRowToId")) {
    libnccl.function_of_row = address;
    libnccl.rows = symbol->st_size / sizeof(int);
  }
  if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC) libnccl.end = MAX(libnccl.end, (char *)address + symbol->st_size);
  if (!strcmp(name, "cudaStreamGetId")) libnccl.has_cuda_12 = true;
  if (is_runtime_function(symbol, name)) redirect(address, name);
}

// The mapping stays, since the complaints point at its names.
static const char *map_file(const char *path) {
  struct stat file;
  int fd = open(path, O_RDONLY);
  INSIST(fd >= 0 && !fstat(fd, &file), "read %s: %m", path);
  const char *image = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  INSIST(image != MAP_FAILED, "map %s: %m", path);
  close(fd);
  return image;
}

__attribute__((constructor)) static void take_over(void) {
  int (*get_version)(int *) = dlsym(RTLD_DEFAULT, "ncclGetVersion");
  Dl_info library;
  INSIST(get_version && dladdr(get_version, &library), "libnccl is not loaded");
  int version;
  get_version(&version);
  libnccl.start = library.dli_fbase;
  libnccl.release = version / 100 % 100;

  const char *image = map_file(library.dli_fname);
  const Elf64_Ehdr *header = (const void *)image;
  const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
  for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const Elf64_Sym *symbols = (const void *)(image + table->sh_offset);
    const char *names = image + sections[table->sh_link].sh_offset;
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++)
      visit_symbol(symbol, names + symbol->st_name, (char *)library.dli_fbase + symbol->st_value);
  }
  INSIST(libnccl.function_of_row, "%s has no symbol table", library.dli_fname);
}
