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

// Guarded buffers. They report a stray write as $GOLDENCTL_OUT/<case>/<tensor>.guard, which fails `goldenctl check`.

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <mutex>
#include <set>
#include <vector>

namespace goldenctl {

// Says how to reach the memory that a kernel works on. The default is the host's.
struct Memory {
    using Copy = std::function<void(void* to, const void* from, std::size_t bytes)>;
    std::function<void*(std::size_t bytes)> allocate = [](std::size_t bytes) {
        void* start = nullptr;
        return posix_memalign(&start, 512, bytes) == 0 ? start : nullptr;
    };
    std::function<void(void*)> release = [](void* start) { std::free(start); };
    Copy toDevice = [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); };
    Copy toHost = toDevice;
};

// A tensor's memory between two guards. All of it starts as NaN, so that a stray read spoils the result.
class GuardedBuffer {
public:
    GuardedBuffer(const std::string& caseName, const std::string& tensor, std::size_t bytes, Memory memory = Memory())
        : case_(caseName), tensor_(tensor), bytes_(bytes), memory_(std::move(memory)), before_(bytes + 2 * kGuard)
    {
        ForgetEarlierRun();
        // 0xFF81 is NaN in float16, bfloat16 and float32. In the last two, arithmetic changes its bits.
        for (std::size_t at = 0; at < before_.size(); ++at) {
            before_[at] = at % 2 ? 0xFF : 0x81;
        }
        start_ = static_cast<std::uint8_t*>(memory_.allocate(before_.size()));
        if (start_ == nullptr) {
            throw std::runtime_error("cannot allocate the buffer of " + tensor);
        }
        memory_.toDevice(start_, before_.data(), before_.size());
    }

    GuardedBuffer(const GuardedBuffer&) = delete;
    GuardedBuffer& operator=(const GuardedBuffer&) = delete;

    // A report that cannot be written ends the program, since the test would otherwise pass.
    ~GuardedBuffer()
    {
        Check();
        memory_.release(start_);
    }

    template <typename T = void>
    T* Data() const { return static_cast<T*>(static_cast<void*>(start_ + kGuard)); }

    // Fills the tensor from the host. The kernel must leave it as it is, unless `mayChange`.
    void Load(const void* data, bool mayChange = false)
    {
        Check();
        std::memcpy(before_.data() + kGuard, data, bytes_);
        memory_.toDevice(Data(), data, bytes_);
        isInput_ = !mayChange;
    }

    // Checks the guards, and writes the tensor as its dump.
    void Dump() const
    {
        Check();
        WriteDump(case_, tensor_, Now().data() + kGuard, bytes_);
    }

    // Says whether all is well, and writes the report if not.
    bool Check() const
    {
        const auto now = Now();
        std::string report = Changes(now, 0, kGuard, "before its start");
        report += Changes(now, kGuard + bytes_, now.size(), "past its end");
        report += isInput_ ? Changes(now, kGuard, kGuard + bytes_, "of this input") : "";
        if (!report.empty()) {
            WriteDump(case_, tensor_ + ".guard", report.data(), report.size());
            if (std::rename((ReportPath() + ".bin").c_str(), ReportPath().c_str()) != 0) {
                throw std::runtime_error("cannot write " + ReportPath());
            }
        }
        return report.empty();
    }

private:
    enum : std::size_t { kGuard = 16384 };  // bytes on each side; a multiple of every usual alignment

    std::string ReportPath() const
    {
        const char* out = std::getenv("GOLDENCTL_OUT");
        return std::string(out != nullptr && *out != '\0' ? out : "out") + "/" + case_ + "/" + tensor_ + ".guard";
    }

    // Removes the report of an earlier process. One of this process stays.
    void ForgetEarlierRun() const
    {
        static std::mutex mutex;
        static std::set<std::string> seen;
        std::lock_guard<std::mutex> lock(mutex);
        if (seen.insert(ReportPath()).second) {
            std::remove(ReportPath().c_str());
        }
    }

    std::vector<std::uint8_t> Now() const
    {
        std::vector<std::uint8_t> now(before_.size());
        memory_.toHost(now.data(), start_, now.size());
        return now;
    }

    std::string Changes(const std::vector<std::uint8_t>& now, std::size_t from, std::size_t to, const char* where) const
    {
        std::size_t count = 0;
        long long first = 0;
        for (std::size_t at = from; at < to; ++at) {
            if (now[at] != before_[at] && count++ == 0) {
                first = static_cast<long long>(at) - static_cast<long long>(kGuard);
            }
        }
        if (count == 0) {
            return "";
        }
        return "the kernel changed " + std::to_string(count) + (count == 1 ? " byte " : " bytes ") + where +
               ", from offset " + std::to_string(first) + "\n";
    }

    std::string case_, tensor_;
    std::size_t bytes_;
    Memory memory_;
    std::vector<std::uint8_t> before_;
    std::uint8_t* start_ = nullptr;
    bool isInput_ = false;
};

}  // namespace goldenctl
