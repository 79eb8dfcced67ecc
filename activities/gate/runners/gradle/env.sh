# Only into the home that the sandbox has made for Gradle, and never a user's own.
if [ -f "$GRADLE_USER_HOME/init.d/drover-offline.gradle" ]; then
  cp "$DROVER_REPORTS/init.gradle" "$GRADLE_USER_HOME/init.d/drover-tests.gradle"
fi
