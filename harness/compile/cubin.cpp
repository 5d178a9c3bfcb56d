#include "autokernel/harness/cubin.hpp"

#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <unordered_map>

#include "autokernel/harness/rejection.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr unsigned char kEntryPointFlag = 0x10;  // In a symbol's st_other.

template <typename T>
T read_at(std::string_view bytes, std::size_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) {
    throw Error("the compiler produced a damaged cubin. Install the CUDA Toolkit again.");
  }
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
  for (Section& section : sections) {
    section.name = name_at(sections.at(file.e_shstrndx).bytes, section.header.sh_name);
  }
  return sections;
}

/// A kernel's .nv.info is a list of attributes, with one for each parameter.
std::vector<unsigned> read_parameter_bytes(std::string_view info) {
  constexpr unsigned char kFormatWithPayload = 4;
  constexpr unsigned char kParameterAttribute = 0x17;
  constexpr unsigned char kLargeParameterAttribute = 0x45;
  struct Attribute {
    unsigned char format;
    unsigned char kind;
    std::uint16_t value;
  };
  struct Parameter {
    std::uint32_t index;
    std::uint16_t ordinal;
    std::uint16_t offset;
    std::uint32_t size_and_flags;
  };
  std::vector<unsigned> bytes;
  for (std::size_t at = 0; at < info.size();) {
    const auto attribute = read_at<Attribute>(info, at);
    at += sizeof attribute;
    if (attribute.format != kFormatWithPayload) continue;
    if (attribute.kind == kParameterAttribute || attribute.kind == kLargeParameterAttribute) {
      const auto parameter = read_at<Parameter>(info, at);
      bytes.resize(std::max<std::size_t>(bytes.size(), parameter.ordinal + 1));
      bytes[parameter.ordinal] = attribute.kind == kParameterAttribute
                                     ? parameter.size_and_flags >> 18
                                     : parameter.size_and_flags & 0xFFFF;
    }
    at += attribute.value;
  }
  return bytes;
}

CubinKernel read_kernel(const std::string& name, const std::vector<Section>& sections) {
  CubinKernel kernel;
  std::string code;
  for (const Section& section : sections) {
    if (section.name == ".nv.info." + name)
      kernel.parameter_bytes = read_parameter_bytes(section.bytes);
    if (section.name == ".text." + name || section.name == ".nv.shared." + name ||
        section.name == ".nv.constant2." + name || section.name == ".nv.constant3") {
      code += fmt::format("{}:{}", section.header.sh_size, section.bytes);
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
    for (std::size_t at = 0; at < table.bytes.size(); at += sizeof(Elf64_Sym)) {
      const auto symbol = read_at<Elf64_Sym>(table.bytes, at);
      const std::string name = name_at(sections.at(table.header.sh_link).bytes, symbol.st_name);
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
    if (is_writable_global(sections[i]) && !named_sections.contains(i)) {
      contents.writable_globals.emplace_back("unnamed data");
    }
  }
  std::string listing;
  for (const auto& [name, kernel] : contents.kernels) listing += name + kernel.code_hash;
  contents.code_hash = sha256(listing);
  return contents;
}

std::set<std::string> find_unreachable_globals(std::string_view ptx) {
  const auto is_in_name = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '$';
  };
  std::unordered_map<std::string_view, int> mentions;
  for (auto at = ptx.begin(); (at = std::find_if(at, ptx.end(), is_in_name)) != ptx.end();) {
    const auto end = std::find_if_not(at, ptx.end(), is_in_name);
    ++mentions[{at, end}];
    at = end;
  }
  std::set<std::string> unreachable;
  for (const std::string& line : split_lines(ptx)) {
    if (!line.starts_with(".global ")) continue;
    const std::string_view definition =
        trim(std::string_view(line).substr(0, line.find_first_of("[=;")));
    const std::string name(definition.substr(definition.rfind(' ') + 1));
    const auto found = mentions.find(name);
    if (found != mentions.end() && found->second == 1) unreachable.insert(name);
  }
  return unreachable;
}

void inspect_cubin(const CubinContents& contents,
                   const std::set<std::string>& unreachable_globals) {
  const auto list = [](const std::vector<std::string>& names) {
    return shorten(single_line(fmt::format("{}", fmt::join(names, ", "))), 200);
  };
  if (!contents.undefined_symbols.empty()) {
    throw Rejection(Outcome::violation,
                    "The kernel calls outside itself ({}). Remove printf, assert, malloc and "
                    "device-side launches.",
                    list(contents.undefined_symbols));
  }
  std::vector<std::string> globals = contents.writable_globals;
  std::erase_if(globals, [&](const auto& name) { return unreachable_globals.contains(name); });
  if (!globals.empty()) {
    throw Rejection(Outcome::violation,
                    "The kernel has data in global memory ({}), which could carry results between "
                    "calls. Use scratch or the counters, and __constant__ for a table.",
                    list(globals));
  }
}

}  // namespace autokernel
