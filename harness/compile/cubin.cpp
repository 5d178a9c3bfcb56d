#include "autokernel/compile/cubin.hpp"

#include <elf.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "autokernel/core/rejection.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr unsigned char kEntryPointFlag = 0x10;  // In a symbol's st_other.
// The driver reserves a stack for every thread that the card can hold: 1.1 GB of these on an H100.
constexpr unsigned kStackLimitBytes = 4096;

void require_intact(bool condition) {
  if (!condition) {
    throw Error("the compiler produced a damaged cubin. Install the CUDA Toolkit again.");
  }
}

template <typename T>
T read_at(std::string_view bytes, std::size_t offset) {
  require_intact(offset <= bytes.size() && bytes.size() - offset >= sizeof(T));
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::string name_at(std::string_view names, std::size_t offset) {
  const std::string_view rest = names.substr(std::min(offset, names.size()));
  return std::string(rest.substr(0, rest.find('\0')));
}

struct Section {
  Elf64_Shdr header;
  std::string name;
  std::string_view bytes;
};

std::vector<Section> read_sections(std::string_view cubin) {
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  std::vector<Section> sections;
  for (std::size_t i = 0; i < file.e_shnum; ++i) {
    const auto header = read_at<Elf64_Shdr>(cubin, file.e_shoff + i * sizeof(Elf64_Shdr));
    const bool has_bytes = header.sh_type != SHT_NOBITS && header.sh_offset <= cubin.size();
    sections.push_back(
        {header, "", has_bytes ? cubin.substr(header.sh_offset, header.sh_size) : ""});
  }
  require_intact(file.e_shstrndx < sections.size());
  for (Section& section : sections) {
    section.name = name_at(sections[file.e_shstrndx].bytes, section.header.sh_name);
  }
  return sections;
}

struct Attribute {
  unsigned char kind;
  std::string_view payload;
};

/// An .nv.info section is a list of attributes. Those without a payload are left out.
std::vector<Attribute> read_attributes(std::string_view info) {
  constexpr unsigned char kFormatWithPayload = 4;
  struct Header {
    unsigned char format;
    unsigned char kind;
    std::uint16_t value;
  };
  std::vector<Attribute> attributes;
  for (std::size_t at = 0; at < info.size();) {
    const auto header = read_at<Header>(info, at);
    at += sizeof header;
    if (header.format != kFormatWithPayload) continue;
    attributes.push_back({header.kind, info.substr(at, header.value)});
    at += header.value;
  }
  return attributes;
}

std::vector<unsigned> read_parameter_bytes(std::string_view kernel_info) {
  constexpr unsigned char kParameter = 0x17;
  constexpr unsigned char kLargeParameter = 0x45;
  struct Parameter {
    std::uint32_t index;
    std::uint16_t ordinal;
    std::uint16_t offset;
    std::uint32_t size_and_flags;
  };
  std::vector<unsigned> bytes;
  for (const auto& [kind, payload] : read_attributes(kernel_info)) {
    if (kind != kParameter && kind != kLargeParameter) continue;
    const auto parameter = read_at<Parameter>(payload, 0);
    bytes.resize(std::max<std::size_t>(bytes.size(), parameter.ordinal + 1));
    bytes[parameter.ordinal] =
        kind == kParameter ? parameter.size_and_flags >> 18 : parameter.size_and_flags & 0xFFFF;
  }
  return bytes;
}

unsigned read_stack_bytes(std::string_view module_info) {
  constexpr unsigned char kLeastStack = 0x12;  // Its payload is a symbol's index, then the bytes.
  unsigned most = 0;
  for (const auto& [kind, payload] : read_attributes(module_info)) {
    if (kind == kLeastStack) most = std::max(most, read_at<std::uint32_t>(payload, 4));
  }
  return most;
}

/// Launch bounds, a cluster's shape, the register limit and all else that is declared of a kernel.
std::string declared_attributes(std::string_view kernel_info) {
  constexpr unsigned char kParameterBank = 0x0A;  // Holds a symbol's index, which other code moves.
  std::string text(kernel_info);
  for (const auto& [kind, payload] : read_attributes(kernel_info)) {
    if (kind != kParameterBank) continue;
    text.replace(payload.data() - kernel_info.data(), payload.size(), payload.size(), '\0');
  }
  return text;
}

CubinKernel read_kernel(const std::string& name, const std::vector<Section>& sections) {
  CubinKernel kernel;
  std::string code;
  for (const Section& section : sections) {
    if (section.name == ".nv.info." + name) {
      kernel.parameter_bytes = read_parameter_bytes(section.bytes);
      code += declared_attributes(section.bytes);
    }
    if (section.name == ".text." + name || section.name == ".nv.shared." + name ||
        section.name == ".nv.constant2." + name || section.name == ".nv.constant3") {
      code += fmt::format("{}:{}:{}", section.header.sh_size, section.header.sh_addralign,
                          section.bytes);
    }
  }
  kernel.code_hash = sha256(code);
  return kernel;
}

bool is_writable_global(const Section& section) {
  return section.name.starts_with(".nv.global") && section.header.sh_size > 0;
}

}  // namespace

CubinContents read_cubin(std::string_view cubin) {
  const std::vector<Section> sections = read_sections(cubin);
  CubinContents contents;
  std::set<std::size_t> named_sections;
  for (const Section& table : sections) {
    if (table.header.sh_type != SHT_SYMTAB) continue;
    require_intact(table.header.sh_link < sections.size());
    for (std::size_t at = 0; at < table.bytes.size(); at += sizeof(Elf64_Sym)) {
      const auto symbol = read_at<Elf64_Sym>(table.bytes, at);
      const std::string name = name_at(sections[table.header.sh_link].bytes, symbol.st_name);
      if (name.empty()) continue;
      if (symbol.st_shndx == SHN_UNDEF) {
        // The driver resolves these to its own reserved part of shared memory.
        if (!name.starts_with(".nv.reservedSmem.")) contents.undefined_symbols.push_back(name);
      } else if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && (symbol.st_other & kEntryPointFlag)) {
        contents.kernels[name] = read_kernel(name, sections);
      } else if (symbol.st_size > 0 && symbol.st_shndx < sections.size() &&
                 is_writable_global(sections[symbol.st_shndx])) {
        contents.writable_globals.push_back(name);
        named_sections.insert(symbol.st_shndx);
      }
    }
  }
  for (std::size_t i = 0; i < sections.size(); ++i) {
    if (sections[i].name == ".nv.info") contents.stack_bytes = read_stack_bytes(sections[i].bytes);
    if (is_writable_global(sections[i]) && !named_sections.contains(i)) {
      contents.writable_globals.emplace_back("unnamed data");
    }
  }
  std::string listing;
  for (const auto& [name, kernel] : contents.kernels) listing += name + kernel.code_hash;
  contents.code_hash = sha256(listing);
  return contents;
}

void inspect_cubin(const CubinContents& contents, const ReadOnlyGlobals& read_only) {
  const auto list = [](const std::vector<std::string>& names) {
    return shorten(single_line(fmt::format("{}", fmt::join(names, ", "))), 200);
  };
  const auto is_bulk_copy = [](const std::string& name) {
    return name.starts_with("__cuda_syscall_cp_async_bulk");
  };
  if (std::ranges::any_of(contents.undefined_symbols, is_bulk_copy)) {
    throw Rejection(
        Outcome::violation,
        "On this GPU, a TMA copy to shared::cluster becomes a call into the driver ({}). "
        "Copy to shared::cta instead, with no multicast.",
        list(contents.undefined_symbols));
  }
  if (!contents.undefined_symbols.empty()) {
    throw Rejection(Outcome::violation,
                    "The kernel calls outside itself ({}). Remove printf, assert, malloc and "
                    "device-side launches.",
                    list(contents.undefined_symbols));
  }
  std::vector<std::string> globals = contents.writable_globals;
  std::erase_if(globals, [&](const auto& name) { return read_only.names.contains(name); });
  if (!globals.empty()) {
    throw Rejection(
        Outcome::violation,
        "The kernel has data in global memory ({}) that it may write, which could "
        "carry results between calls. Use scratch or the counters, and __constant__ for a table.",
        list(globals));
  }
  if (contents.stack_bytes > kStackLimitBytes) {
    throw Rejection(Outcome::violation,
                    "A thread needs over {} bytes of local memory. Shrink its arrays, or move them "
                    "to shared memory or scratch.",
                    kStackLimitBytes);
  }
}

}  // namespace autokernel
