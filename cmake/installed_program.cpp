// gatherdConfig.cmake compiles this into what links the SDK, so that rank 0 finds the chief's
// program wherever the installation has been put. It is weak, as several libraries may have a copy.
extern "C" [[gnu::weak]] const char* gatherd_installed_program() {
#ifdef GATHERD_INSTALLED_PROGRAM
  return GATHERD_INSTALLED_PROGRAM;
#else
  return "";
#endif
}
