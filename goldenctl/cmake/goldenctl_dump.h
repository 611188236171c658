// Writes a kernel's output where `goldenctl check` looks for it. C++11 and POSIX, header only.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <string>

#if __cplusplus >= 201703L && __has_include(<filesystem>)
#include <filesystem>
namespace goldenctl { using Path = std::filesystem::path; }
#else  // PyPTO supports g++ 7, which has no <filesystem>.
namespace goldenctl { using Path = std::string; }
#endif

namespace goldenctl {

inline std::string FolderFrom(const char* variable, const char* fallback)
{
    const char* value = std::getenv(variable);
    return value != nullptr && *value != '\0' ? value : fallback;
}

// The folder of a case's inputs and config.json: $GOLDENCTL_GOLDEN/<case>, by default under ./golden.
inline Path GoldenFolder(const std::string& caseName)
{
    return FolderFrom("GOLDENCTL_GOLDEN", "golden") + "/" + caseName;
}

// Writes $GOLDENCTL_OUT/<case>/<tensor>.bin, by default under ./out, and throws if it cannot.
// The file gets its name only once it is whole, so a crash never leaves half a dump.
inline void WriteDump(const std::string& caseName, const std::string& tensor, const void* data, std::size_t bytes)
{
    const std::string path = FolderFrom("GOLDENCTL_OUT", "out") + "/" + caseName + "/" + tensor + ".bin";
    std::size_t start = 0;  // of the file's own name
    for (std::size_t slash; (slash = path.find('/', start)) != std::string::npos; start = slash + 1) {
        ::mkdir(path.substr(0, slash + 1).c_str(), 0777);  // If this fails and it matters, so does the write.
    }
    const std::string draft = path.substr(0, start) + "." + path.substr(start) + "." + std::to_string(getpid()) + ".part";
    std::ofstream file(draft, std::ios::binary);
    file.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
    file.close();
    if (!file || std::rename(draft.c_str(), path.c_str()) != 0) {
        const std::string cause = std::strerror(errno);
        std::remove(draft.c_str());
        throw std::runtime_error("cannot write the dump " + path + ": " + cause);
    }
}

}  // namespace goldenctl
