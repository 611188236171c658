// Writes a kernel's output where `goldenctl check` looks for it. C++17, header only.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

namespace goldenctl {

inline std::filesystem::path FolderFrom(const char* variable, const char* fallback)
{
    const char* value = std::getenv(variable);
    return value != nullptr && *value != '\0' ? value : fallback;
}

// The folder of a case's inputs and config.json: $GOLDENCTL_GOLDEN/<case>, by default under ./golden.
inline std::filesystem::path GoldenFolder(const std::string& caseName)
{
    return FolderFrom("GOLDENCTL_GOLDEN", "golden") / caseName;
}

// Writes $GOLDENCTL_OUT/<case>/<tensor>.bin, by default under ./out, and throws if it cannot.
// The file gets its name only once it is whole, so a crash never leaves half a dump.
inline void WriteDump(const std::string& caseName, const std::string& tensor, const void* data, std::size_t bytes)
{
    const auto folder = FolderFrom("GOLDENCTL_OUT", "out") / caseName;
    const auto draft = folder / ("." + tensor + "." + std::to_string(getpid()) + ".part");
    std::filesystem::create_directories(folder);
    std::ofstream file(draft, std::ios::binary);
    file.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
    file.close();
    if (!file) {
        std::filesystem::remove(draft);
        throw std::runtime_error("cannot write the dump " + draft.string());
    }
    std::filesystem::rename(draft, folder / (tensor + ".bin"));
}

}  // namespace goldenctl
