package jdk.nashorn.api.scripting;

/** Maxwell's JSON writer names this class, which Java no longer has. It is never used without a script. */
public interface ScriptObjectMirror {}
